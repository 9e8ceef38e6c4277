# Skip Tuning, base-to-new, as in its official repository.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4

OPTIM:
  LR: 2e-5
  NEW_LR: 5e-6  # the image tower's
  STAGED_LR: True
  MAX_EPOCH: 20
  WARMUP_CONS_LR: 1e-6
