# ProVP for 1 shot.
_BASE_: vit_b16.yaml

OPTIM:
  MAX_EPOCH: 50
  USE_REF: False
