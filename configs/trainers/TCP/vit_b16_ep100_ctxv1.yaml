# TCP's recipe, as published and under its name: it runs 50 epochs from a random context.
_BASE_: ../../bases/coop.yaml

OPTIM:
  NAME: "adam"
  MAX_EPOCH: 50

TRAINER:
  COOP:
    N_CTX: 4
