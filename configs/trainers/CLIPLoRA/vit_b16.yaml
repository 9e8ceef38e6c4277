# CLIP-LoRA, as in its official repository.
_BASE_: ../../bases/clip.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  NAME: "adamw"
  LR: 0.0002
  WEIGHT_DECAY: 0.01
  MAX_EPOCH: -1  # as many as the steps take

TRAINER:
  CLIPLORA:
    RANK: 2
    DROPOUT: 0.25
    STEPS_PER_SHOT: 500
