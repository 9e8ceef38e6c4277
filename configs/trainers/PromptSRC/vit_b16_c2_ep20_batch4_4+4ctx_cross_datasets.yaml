# PromptSRC's recipe for transfer from ImageNet, as published.
_BASE_: vit_b16_c2_ep20_batch4_4+4ctx.yaml

TRAINER:
  PROMPTSRC:
    PROMPT_DEPTH_VISION: 3
    PROMPT_DEPTH_TEXT: 3
    GPA_MEAN: 6
    GPA_STD: 10
