# MMRL's few-shot recipe, as published.
_BASE_: vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  MAX_EPOCH: 50

TRAINER:
  MMRL:
    REG_WEIGHT: 0.5  # per dataset in configs/recipes.yaml
