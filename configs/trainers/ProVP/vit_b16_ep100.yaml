# ProVP for 2 and 4 shots.
_BASE_: vit_b16.yaml

OPTIM:
  MAX_EPOCH: 100
  USE_REF: False
