# ProGrad's recipe for 1 shot and ImageNet. The official files differ in their backbone, RN50.
_BASE_: vit_b16.yaml

OPTIM:
  MAX_EPOCH: 50
