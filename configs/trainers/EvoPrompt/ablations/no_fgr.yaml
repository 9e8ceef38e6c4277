# EvoPrompt, Table 4a: no feature geometric regularisation.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    FGR_WEIGHT: 0.0
