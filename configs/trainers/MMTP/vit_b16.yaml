# MMTP, base-to-new and few-shot. See docs/methods.md.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 128  # paper: as KgCoOp

OPTIM:
  NAME: "adam"  # ours
  LR: 0.0035  # ours: the paper's outer rate
  MAX_EPOCH: 108  # KgCoOp's 100, then META_EPOCHS

TRAINER:
  MMTP:
    N_PROMPTS: 3  # paper
    N_CTX: 8  # paper
    LAST_WORDS: "a photo of a"  # ours
    SIM_WEIGHT: 1.0  # paper
    KG_WEIGHT: 8.0  # paper
    KG_DISTANCE: "cosine"  # ours: as KgCoOp's code
    RANDOM_CLASSES: True  # paper
    SCORE_ALL_CLASSES: True  # ours
    META_EPOCHS: 8  # ours
    TASKS: 25  # paper
    TASKS_PER_UPDATE: 1  # ours
    TASK_SPLIT: "classes"  # paper
    INNER_LR: 0.001  # paper
    OUTER_LR: 0.0035  # paper
    OUTER_OPTIM: "adam"  # ours
    SECOND_ORDER: True  # paper
