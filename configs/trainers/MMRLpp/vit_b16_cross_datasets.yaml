# MMRL++'s ImageNet model for transfer. The official code tests each target with a BETA of its own; this has one.
_BASE_: vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  MAX_EPOCH: 1
  WARMUP_EPOCH: 0

TRAINER:
  MMRLpp:
    REG_WEIGHT: 0.1
