# ProGrad's recipe for base-to-new, 2 and 4 shots. The official files differ in their backbone, RN50.
_BASE_: vit_b16.yaml

OPTIM:
  MAX_EPOCH: 100
