# MMRL++, few-shot.
_BASE_: vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  LR: 0.002
  MAX_EPOCH: 100
