# ProVP for 8 and 16 shots.
_BASE_: ../../bases/coop.yaml

OPTIM:
  LR: 0.1
  USE_REF: True

TRAINER:
  COOP:
    N_CTX: 50
