# MaPLe's base-to-new recipe, as published.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4

OPTIM:
  LR: 0.0035
  MAX_EPOCH: 5

TRAIN:
  PRINT_FREQ: 20

TRAINER:
  MAPLE:
    N_CTX: 2
    PROMPT_DEPTH: 9
