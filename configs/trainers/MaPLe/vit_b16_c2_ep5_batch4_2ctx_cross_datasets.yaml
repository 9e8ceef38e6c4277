# MaPLe's recipe for transfer from ImageNet, as published.
_BASE_: vit_b16_c2_ep5_batch4_2ctx.yaml

OPTIM:
  LR: 0.0026
  MAX_EPOCH: 2

TRAINER:
  MAPLE:
    PROMPT_DEPTH: 3
