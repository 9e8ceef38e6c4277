# MetaPrompt, as in its official repository.
_BASE_: ../../bases/coop.yaml

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 16

OPTIM:
  LR: 0.0015
  MAX_EPOCH: 8

TRAINER:
  META:
    N_CTX: 2
    N_PRO: 2
    LAYERS: 12
