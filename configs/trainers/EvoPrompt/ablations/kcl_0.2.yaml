# EvoPrompt, Table 4b: KCL weight 0.2.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    KCL_WEIGHT: 0.2
