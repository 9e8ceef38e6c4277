# The merged config of a run (6cd8da98)
DATALOADER:
  K_TRANSFORMS: 1
  MEMORY_GB: 4.0
  NUM_WORKERS: 8
  TEST:
    BATCH_SIZE: 100
    SAMPLER: SequentialSampler
  TRAIN_X:
    BATCH_SIZE: 128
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
  - 0.08
  - 1.0
  SIZE:
  - 224
  - 224
  TRANSFORMS:
  - random_resized_crop
  - random_flip
  - normalize
  VIEWS: 4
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
  LR: 0.002
  LR_SCHEDULER: cosine
  MAX_EPOCH: 100
  MOMENTUM: 0.9
  NAME: sgd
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
OUTPUT_DIR: output/base2new/test_new/ucf101/shots_16_8.0/KgCoOp/vit_b16_ep100_ctxv1_559996/seed3
RESUME: ''
RUN:
  ABLATION: ''
  CHOSEN_ON: ''
  EVAL_ONLY: true
  LOAD_EPOCH: -1
  MODEL_DIR: output/base2new/train_base/ucf101/shots_16_8.0/KgCoOp/vit_b16_ep100_ctxv1_559996/seed3
  PROTOCOL: ''
SEED: 3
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
  PRINT_FREQ: 5
TRAINER:
  COOP:
    CLASS_TOKEN_POSITION: end
    CSC: false
    CTX_INIT: a photo of a
    N_CTX: 16
    PREC: fp16
    W: 8.0
  NAME: KgCoOp
USE_CUDA: true
VERBOSE: true
VERSION: 1
