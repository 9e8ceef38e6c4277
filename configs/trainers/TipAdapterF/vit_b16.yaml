# Tip-Adapter-F. The epoch too is chosen on the validation set.
_BASE_: ../TipAdapter/vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 256

OPTIM:
  NAME: "adamw"
  LR: 0.001
  WEIGHT_DECAY: 0.01
  MAX_EPOCH: 20
