# MMRL++ on ImageNet.
_BASE_: vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  MAX_EPOCH: 5
