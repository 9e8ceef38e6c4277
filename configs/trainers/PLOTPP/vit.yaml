# PLOT++ for 8 and 16 shots: the two official stages in one run, each for half of the epochs.
_BASE_: ../../bases/coop.yaml

OPTIM:
  MAX_EPOCH: 400

TRAINER:
  PLOTPP:
    MODEL_UPD: "both"
