# PLOT for 2 and 4 shots.
_BASE_: rn50.yaml

OPTIM:
  MAX_EPOCH: 100
