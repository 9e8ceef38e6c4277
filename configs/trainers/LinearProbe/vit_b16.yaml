# The linear probe. C is searched on min(shots, 4) validation images of each class.
_BASE_: ../../bases/clip.yaml

TEST:
  FINAL_MODEL: "best_val"
