# MMTP's ImageNet model for transfer: tasks split the images, not the classes (section III-C).
_BASE_: vit_b16.yaml

TRAINER:
  MMTP:
    TASK_SPLIT: "images"  # paper
