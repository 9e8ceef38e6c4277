# MMTP, Fig. 3: 1 prompt.
_BASE_: ../vit_b16.yaml

TRAINER:
  MMTP:
    N_PROMPTS: 1
