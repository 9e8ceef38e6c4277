# MMTP, Fig. 3: 2 prompts.
_BASE_: ../vit_b16.yaml

TRAINER:
  MMTP:
    N_PROMPTS: 2
