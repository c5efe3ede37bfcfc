"""`python experiments/run.py CONFIG ...` is `gpjax-pde run CONFIG ...`."""

import sys

from gpjax_pde.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
