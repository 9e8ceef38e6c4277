# MMTP, Fig. 4: trained with three prompts, tested with the first.
_BASE_: ../vit_b16.yaml

TRAINER:
  MMTP:
    TEST_PROMPT: 1
