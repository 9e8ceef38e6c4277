# A Gaussian discriminant beside zero-shot CLIP.
_BASE_: ../../bases/clip.yaml

TRAINER:
  DISCRIMINANT:
    WEIGHT: 1.0
