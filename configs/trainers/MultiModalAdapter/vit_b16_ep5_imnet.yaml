# MMA's recipe for ImageNet, as published.
_BASE_: vit_b16_ep5.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 128
