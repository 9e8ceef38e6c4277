# MMRL's recipe for transfer from ImageNet, as published.
_BASE_: vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  MAX_EPOCH: 1
  WARMUP_EPOCH: 0

TRAINER:
  MMRL:
    REG_WEIGHT: 0.2
