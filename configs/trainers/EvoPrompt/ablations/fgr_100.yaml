# EvoPrompt, Table 4b: FGR weight 100.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    FGR_WEIGHT: 100.0
