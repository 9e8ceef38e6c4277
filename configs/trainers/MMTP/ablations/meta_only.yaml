# MMTP, Table III (b): meta-learning on KgCoOp's one prompt.
_BASE_: ../vit_b16.yaml

TRAINER:
  MMTP:
    N_PROMPTS: 1
    N_CTX: 4
    PHRASES: ["a photo of a"]
