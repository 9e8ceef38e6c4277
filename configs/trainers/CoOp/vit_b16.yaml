# CoOp's few-shot recipe for 8 and 16 shots, as published: 16 random vectors.
_BASE_: ../../bases/coop.yaml

TRAINER:
  COOP:
    N_CTX: 16
    CSC: False
    CLASS_TOKEN_POSITION: "end"
