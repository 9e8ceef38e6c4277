# Skip Tuning, few-shot.
_BASE_: vit_b16_bs4.yaml

OPTIM:
  LR: 1e-5  # of both towers
  STAGED_LR: False
  NEW_LR: 0.0
  MAX_EPOCH: 40
  WARMUP_EPOCH: 0
