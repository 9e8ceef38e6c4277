# EvoPrompt, Fig. 4: ten epochs, scored on base and new classes after each.
_BASE_: ../vit_b16_imagenet.yaml

OPTIM:
  MAX_EPOCH: 10  # paper

TEST:
  EVERY_EPOCH: True
