# KgCoOp's recipe, as published, with the weight that its scripts pass.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 128

OPTIM:
  MAX_EPOCH: 100

TRAINER:
  COOP:
    INIT_WORDS: "a photo of a"  # CTX_INIT, in a spelling that loads in every host
    CLASS_TOKEN_POSITION: "end"
    W: 8.0
