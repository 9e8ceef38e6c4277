# EvoPrompt, Table 4b: FGR weight 10.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    FGR_WEIGHT: 10.0
