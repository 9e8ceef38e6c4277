# MMA's base-to-new recipe, as published.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 16

OPTIM:
  LR: 0.0015
  MAX_EPOCH: 5
  WARMUP_EPOCH: 0
  WARMUP_TYPE: "linear"

TRAIN:
  PRINT_FREQ: 20

TRAINER:
  MMADAPTER:
    TEXT_CTX_INIT: "a photo of a"
    ADAPTER_START: 5
    ADAPTER_END: 12
    ADAPTER_DIM: 32
    ADAPTER_SCALE: 0.001
