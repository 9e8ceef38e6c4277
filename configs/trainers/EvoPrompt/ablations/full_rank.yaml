# EvoPrompt, Table 4a: full-rank updates.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    FULL_RANK: True
