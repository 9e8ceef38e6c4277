# ProVP on ImageNet.
_BASE_: vit_b16_b2n_ep100.yaml

OPTIM:
  LR: 5.0
  WEIGHT_DECAY: 5e-3
