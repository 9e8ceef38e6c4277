# PLOT for 1 shot, and for ImageNet.
_BASE_: rn50.yaml

OPTIM:
  MAX_EPOCH: 50
