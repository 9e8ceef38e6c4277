# PLOT++ for 1 shot, and for ImageNet.
_BASE_: vit.yaml

OPTIM:
  MAX_EPOCH: 100
