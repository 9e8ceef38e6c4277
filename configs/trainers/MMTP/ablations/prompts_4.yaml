# MMTP, Fig. 3: 4 prompts.
_BASE_: ../vit_b16.yaml

TRAINER:
  MMTP:
    N_PROMPTS: 4
