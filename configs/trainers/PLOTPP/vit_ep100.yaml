# PLOT++ for 2 and 4 shots.
_BASE_: vit.yaml

OPTIM:
  MAX_EPOCH: 200
