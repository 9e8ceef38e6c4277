# Skip Tuning, few-shot.
_BASE_: vit_b16_bs4.yaml

OPTIM:
  LR: 1e-5
  MAX_EPOCH: 40
  WARMUP_EPOCH: 0
