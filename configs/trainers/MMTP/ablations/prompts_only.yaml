# MMTP, Table III (c): several prompts, no meta-learning. Otherwise vit_b16.yaml.

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 128  # paper: as KgCoOp
  TEST:
    BATCH_SIZE: 100
  NUM_WORKERS: 8

INPUT:
  SIZE: (224, 224)
  INTERPOLATION: "bicubic"
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  PIXEL_STD: [0.26862954, 0.26130258, 0.27577711]
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]

OPTIM:
  NAME: "sgd"
  LR: 0.002  # paper: as KgCoOp
  MAX_EPOCH: 100  # this ablation
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 1e-5

TRAIN:
  PRINT_FREQ: 5

MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

TRAINER:
  MMTP:
    N_PROMPTS: 3  # paper
    N_CTX: 8  # paper
    SIM_WEIGHT: 1.0  # paper
    KG_WEIGHT: 8.0  # paper
    KG_DISTANCE: "cosine"  # ours: as KgCoOp's code
    RANDOM_CLASSES: False  # this ablation
    META_EPOCHS: 0  # this ablation
    TASKS: 25  # paper
    TASKS_PER_UPDATE: 1  # ours
    TASK_SPLIT: "classes"  # paper
    INNER_LR: 0.001  # paper
    OUTER_LR: 0.0035  # paper
    OUTER_OPTIM: "adam"  # ours
    SECOND_ORDER: True  # paper
