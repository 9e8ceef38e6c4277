# EvoPrompt, Table 4b: KCL weight 1.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    KCL_WEIGHT: 1.0
