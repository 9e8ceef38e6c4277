# EvoPrompt, Table 4b: FGR weight 10. Otherwise vit_b16_imagenet.yaml.

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32  # ours
  TEST:
    BATCH_SIZE: 100
  NUM_WORKERS: 8

INPUT:
  SIZE: (224, 224)
  INTERPOLATION: "bicubic"
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  PIXEL_STD: [0.26862954, 0.26130258, 0.27577711]
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
  RRCROP_SCALE: (0.5, 1.0)  # ours

OPTIM:
  NAME: "adamw"  # ours
  LR: 0.001  # ours
  MAX_EPOCH: 5  # paper
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 1e-5

TRAIN:
  PRINT_FREQ: 20

MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

TRAINER:
  EVOPROMPT:
    N_CTX: 5  # paper
    DIM: 512  # paper
    FIRST_LAYER: 6  # paper
    FGR_WEIGHT: 10.0  # this ablation
    KCL_WEIGHT: 0.5  # paper
    RANKS: [8, 6, 4]  # ours
    RANK_SHARES: [0.3, 0.7]  # ours: the rank drops after these shares of the epochs
    RANK_EPOCHS: []  # or name the epochs, such as [4, 8]
    MAGNITUDE_INIT: 1.0  # ours
    TRAIN_SHARED: True  # ours
