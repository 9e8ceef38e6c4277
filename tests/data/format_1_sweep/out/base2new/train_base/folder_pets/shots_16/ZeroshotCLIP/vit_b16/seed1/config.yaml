DATALOADER:
  K_TRANSFORMS: 1
  NUM_WORKERS: 1
  TEST:
    BATCH_SIZE: 32
    SAMPLER: SequentialSampler
  TRAIN_X:
    BATCH_SIZE: 4
    SAMPLER: RandomSampler
DATASET:
  NAME: Folder
  NUM_SHOTS: 16
  ROOT: /tmp/format_1/pets
  SOURCE_DOMAINS: []
  SUBSAMPLE_CLASSES: base
  TARGET_DOMAINS: []
  TEMPLATE: ''
  VAL_SHOTS: 0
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
  - 16
  - 16
  TRANSFORMS:
  - random_resized_crop
  - random_flip
  - normalize
MODEL:
  BACKBONE:
    NAME: tiny.safetensors
    PRETRAINED: true
  HEAD:
    NAME: ''
  INIT_WEIGHTS: ''
OPTIM:
  ADAM_BETA1: 0.9
  ADAM_BETA2: 0.999
  GAMMA: 0.1
  LR: 0.002
  LR_SCHEDULER: single_step
  MAX_EPOCH: 3
  MOMENTUM: 0.9
  NAME: sgd
  RMSPROP_ALPHA: 0.99
  SGD_DAMPNING: 0.0
  SGD_NESTEROV: false
  STAGED_LR: false
  STEPSIZE:
  - -1
  WARMUP_CONS_LR: 1.0e-05
  WARMUP_EPOCH: -1
  WARMUP_MIN_LR: 1.0e-05
  WARMUP_RECOUNT: true
  WARMUP_TYPE: linear
  WEIGHT_DECAY: 0.0005
OUTPUT_DIR: /tmp/format_1/out/base2new/train_base/folder_pets/shots_16/ZeroshotCLIP/vit_b16/seed1
RESUME: ''
SEED: 1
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
  MEMORY_GB: 0.0
  PRINT_FREQ: 10
TRAINER:
  COOP:
    PREC: fp16
  NAME: ZeroshotCLIP
USE_CUDA: true
VERBOSE: true
VERSION: 1
