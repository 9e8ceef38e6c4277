# EvoPrompt, Table 4b: FGR weight 50.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    FGR_WEIGHT: 50.0
