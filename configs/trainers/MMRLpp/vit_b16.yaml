# MMRL++, base-to-new, as in its official repository.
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

TRAINER:
  MMRLpp:
    ALPHA: 0.7
    BETA: 0.9
    REG_WEIGHT: 1.0
    N_REP_TOKENS: 5
    REP_LAYERS: [6, 7, 8, 9, 10, 11, 12]
    REP_DIM: 512
    PROJ_LORA_DIM: 64
    RES_LORA_DIM: 4
