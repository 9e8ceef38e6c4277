# CoOp's base-to-new recipe for ImageNet, as published.
_BASE_: ../../bases/coop.yaml

OPTIM:
  MAX_EPOCH: 50

TRAINER:
  COOP:
    INIT_WORDS: "a photo of a"  # CTX_INIT, in a spelling that loads in every host
    CLASS_TOKEN_POSITION: "end"
