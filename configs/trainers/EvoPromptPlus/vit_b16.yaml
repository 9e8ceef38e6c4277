# EvoPromptPlus, our own method: one recipe for all datasets and protocols. See docs/methods.md.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4

INPUT:
  RRCROP_SCALE: (0.5, 1.0)

OPTIM:
  NAME: "adamw"
  LR: 0.001
  MAX_EPOCH: 5

TRAIN:
  PRINT_FREQ: 20

TRAINER:
  EVOPROMPTPLUS:
    KCL_WEIGHT: 5.0
    KCL_CLASSES: 50
    FROZEN_TEXT: 0.5
    HEAD_WEIGHT: 0.3
    CENTRE: 0.5
