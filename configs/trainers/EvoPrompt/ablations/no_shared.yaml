# EvoPrompt, Table 4a: per-layer weights in place of W_shared.
_BASE_: ../vit_b16_imagenet.yaml

TRAINER:
  EVOPROMPT:
    PROJECTOR: "per_layer"
