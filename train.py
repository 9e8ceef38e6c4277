"""CoOp's entry point: `python train.py ...` is `vlprompt train ...`."""

import sys

from vlprompt.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
