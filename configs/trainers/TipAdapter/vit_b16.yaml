# Tip-Adapter. Alpha and beta are searched on the whole validation set.
_BASE_: ../../bases/clip.yaml

DATASET:
  VAL_SHOTS: -1

INPUT:
  RRCROP_SCALE: (0.5, 1.0)

TEST:
  FINAL_MODEL: "best_val"

TRAINER:
  TIP:
    KEY_VIEWS: 10
