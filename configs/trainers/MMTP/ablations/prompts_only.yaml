# MMTP, Table III (c): several prompts, no meta-learning.
_BASE_: ../vit_b16.yaml

OPTIM:
  MAX_EPOCH: 100

TRAINER:
  MMTP:
    RANDOM_CLASSES: False
    META_EPOCHS: 0
