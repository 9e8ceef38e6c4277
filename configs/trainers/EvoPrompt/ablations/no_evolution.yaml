# EvoPrompt, Table 4a: one plain low-rank pair throughout.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    EVOLVE: False
