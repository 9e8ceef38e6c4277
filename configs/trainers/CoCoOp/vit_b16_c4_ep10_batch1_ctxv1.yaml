# CoCoOp's recipe for every protocol, as published.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 1

OPTIM:
  MAX_EPOCH: 10

TRAIN:
  PRINT_FREQ: 20

TRAINER:
  COCOOP:
    N_CTX: 4
    INIT_WORDS: "a photo of a"
