# ProGrad's recipe for 8 and 16 shots. The official files differ in their backbone, RN50.
_BASE_: ../../bases/coop.yaml

TRAINER:
  COOP:
    N_CTX: 16
    CSC: False
    CLASS_TOKEN_POSITION: "end"
    INIT_WORDS: "template"  # zeros, then the words of the dataset's template: the official CTX_INIT True

LOSS:
  NAME: "prograd"
  T: 1.0
  LAMBDA: 1.0
