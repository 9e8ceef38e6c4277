# EvoPrompt, Table 4a: isolated prompts in place of the projector.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    PROJECTOR: "none"
