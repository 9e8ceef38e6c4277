# PLOT, as in its official repository, for 8 and 16 shots.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 128

MODEL:
  BACKBONE:
    NAME: "RN50"
