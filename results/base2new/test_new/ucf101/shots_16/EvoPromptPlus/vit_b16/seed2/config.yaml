# The merged config of a run (a8384945)
DATALOADER:
  K_TRANSFORMS: 1
  MEMORY_GB: 4.0
  NUM_WORKERS: 8
  TEST:
    BATCH_SIZE: 100
    SAMPLER: SequentialSampler
  TRAIN_X:
    BATCH_SIZE: 4
    SAMPLER: RandomSampler
DATASET:
  DESCRIPTIONS: ''
  FOLDER: ''
  LABEL_COLUMN: ''
  LAYOUT: ''
  NAME: UCF101
  NUM_SHOTS: 16
  ROOT: DATA
  SHOTS_FILE: ''
  SOURCE_DOMAINS: []
  SUBSAMPLE_CLASSES: new
  TARGET_DOMAINS: []
  TEMPLATE: ''
  VAL_SHOTS: 0
  WITHIN_BASE: false
INPUT:
  INTERPOLATION: bicubic
  NO_TRANSFORM: false
  PIXEL_MEAN:
  - 0.48145466
  - 0.4578275
  - 0.40821073
  PIXEL_STD:
  - 0.26862954
  - 0.26130258
  - 0.27577711
  RRCROP_SCALE:
  - 0.5
  - 1.0
  SIZE:
  - 224
  - 224
  TRANSFORMS:
  - random_resized_crop
  - random_flip
  - normalize
  VIEWS: 0
MODEL:
  BACKBONE:
    NAME: ViT-B/16
    PRETRAINED: true
  HEAD:
    NAME: ''
  INIT_WEIGHTS: ''
OPTIM:
  ADAM_BETA1: 0.9
  ADAM_BETA2: 0.999
  GAMMA: 0.1
  LR: 0.001
  LR_SCHEDULER: cosine
  MAX_EPOCH: 5
  MOMENTUM: 0.9
  NAME: adamw
  RMSPROP_ALPHA: 0.99
  SGD_DAMPNING: 0.0
  SGD_NESTEROV: false
  STAGED_LR: false
  STEPSIZE:
  - -1
  WARMUP_CONS_LR: 1.0e-05
  WARMUP_EPOCH: 1
  WARMUP_MIN_LR: 1.0e-05
  WARMUP_RECOUNT: true
  WARMUP_TYPE: constant
  WEIGHT_DECAY: 0.0005
OUTPUT_DIR: output/base2new/test_new/ucf101/shots_16/EvoPromptPlus/vit_b16/seed2
RESUME: ''
RUN:
  ABLATION: ''
  CHOSEN_ON: ''
  EVAL_ONLY: true
  LOAD_EPOCH: -1
  MODEL_DIR: output/base2new/train_base/ucf101/shots_16/EvoPromptPlus/vit_b16/seed2
  PROTOCOL: ''
SEED: 2
TEST:
  COMPUTE_CMAT: false
  EVALUATOR: Classification
  EVERY_EPOCH: false
  FINAL_MODEL: last_step
  NO_TEST: false
  PER_CLASS_RESULT: false
  SPLIT: test
TRAIN:
  CHECKPOINT_FREQ: 0
  COMPILE: false
  MEMORY_GB: 0.0
  PRINT_FREQ: 20
TRAINER:
  EVOPROMPTPLUS:
    CENTRE: 0.5
    DIM: 512
    EVOLVE: true
    FGR_WEIGHT: 25.0
    FIRST_LAYER: 6
    FROZEN_TEXT: 0.5
    FULL_RANK: false
    HEAD_WEIGHT: 0.3
    KCL_CLASSES: 50
    KCL_WEIGHT: 5.0
    MAGNITUDE_INIT: 1.0
    N_CTX: 5
    PREC: fp16
    PROJECTOR: shared
    RANKS:
    - 8
    - 6
    - 4
    RANK_EPOCHS: []
    RANK_SHARES:
    - 0.3
    - 0.7
    TRAIN_SHARED: true
  NAME: EvoPromptPlus
USE_CUDA: true
VERBOSE: true
VERSION: 1
