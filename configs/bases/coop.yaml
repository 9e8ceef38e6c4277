# CoOp's schedule, from which the other methods' recipes depart.
_BASE_: clip.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 200
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 1e-5

TRAIN:
  PRINT_FREQ: 5
