# MMTP, Fig. 3: 5 prompts.
_BASE_: ../vit_b16.yaml

TRAINER:
  MMTP:
    N_PROMPTS: 5
