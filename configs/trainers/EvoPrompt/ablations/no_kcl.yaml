# EvoPrompt, Table 4a: no knowledge constancy loss.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    KCL_WEIGHT: 0.0
