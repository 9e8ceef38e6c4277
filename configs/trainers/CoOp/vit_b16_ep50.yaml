# CoOp's recipe for 1 shot and for ImageNet, as published.
_BASE_: vit_b16.yaml

OPTIM:
  MAX_EPOCH: 50
