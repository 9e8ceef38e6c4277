# MMTP, Table III (a): neither part, which is KgCoOp.
_BASE_: ../vit_b16.yaml

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 100

TRAINER:
  MMTP:
    N_PROMPTS: 1
    N_CTX: 4
    RANDOM_CLASSES: False
    META_EPOCHS: 0
    PHRASES: ["a photo of a"]
