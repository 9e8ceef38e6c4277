# CoOp's few-shot recipe for 2 and 4 shots, as published.
_BASE_: vit_b16.yaml

OPTIM:
  MAX_EPOCH: 100
