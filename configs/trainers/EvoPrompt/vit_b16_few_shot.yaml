# EvoPrompt, few-shot.
# The paper leaves the optimizer and its schedule open; ours are MMRL's. See docs/methods.md.
_BASE_: vit_b16.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32  # ours

OPTIM:
  MAX_EPOCH: 50  # ours
