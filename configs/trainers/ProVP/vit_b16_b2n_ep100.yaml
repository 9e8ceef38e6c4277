# ProVP, base-to-new, as in its official repository.
_BASE_: ../../bases/coop.yaml

OPTIM:
  LR: 0.1
  MAX_EPOCH: 100
  WEIGHT_DECAY: 1e-3
  USE_REF: True

TRAINER:
  COOP:
    N_CTX: 16
