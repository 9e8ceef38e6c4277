# EvoPrompt, base-to-new.
# The paper leaves the optimizer and its schedule open; ours are MMRL's. See docs/methods.md.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4  # ours

INPUT:
  RRCROP_SCALE: (0.5, 1.0)  # ours

OPTIM:
  NAME: "adamw"  # ours
  LR: 0.001  # ours
  MAX_EPOCH: 10  # ours

TRAIN:
  PRINT_FREQ: 20

TRAINER:
  EVOPROMPT:
    N_CTX: 5  # paper
    DIM: 512  # paper
    FIRST_LAYER: 6  # paper
    FGR_WEIGHT: 25.0  # paper
    KCL_WEIGHT: 0.5  # paper
    RANKS: [8, 6, 4]  # ours
    RANK_SHARES: [0.3, 0.7]  # ours: the rank drops after these shares of the epochs
    RANK_EPOCHS: []  # or name the epochs, such as [4, 8]
    MAGNITUDE_INIT: 1.0  # ours
    TRAIN_SHARED: True  # ours
