# ProDA, as in github.com/ml-stat-Sustech/CLIP_Calibration.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4

OPTIM:
  LR: 0.001
  MAX_EPOCH: 100

TRAINER:
  PRODA:
    N_CTX: 16
    N_PROMPT: 32
    PROMPT_BS: 4
    ALPHA: 0.1
