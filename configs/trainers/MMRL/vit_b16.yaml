# MMRL's base-to-new recipe, as published.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4

INPUT:
  RRCROP_SCALE: (0.5, 1.0)

OPTIM:
  NAME: "adamw"
  LR: 0.001
  MAX_EPOCH: 10

TRAIN:
  PRINT_FREQ: 20

TRAINER:
  MMRL:
    ALPHA: 0.7
    REG_WEIGHT: 1.0  # per dataset in configs/recipes.yaml
    N_REP_TOKENS: 5
    REP_LAYERS: [6, 7, 8, 9, 10, 11, 12]
    REP_DIM: 512
