"""The same as `router-heads train`."""

import sys

from router_heads.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
