# Skip Tuning's ImageNet model for transfer.
_BASE_: vit_b16_bs4.yaml

OPTIM:
  LR: 1e-5
  NEW_LR: 1e-6
  WARMUP_CONS_LR: 1e-8
