"""The same as `router-heads ceiling`."""

import sys

from router_heads.cli.main import main

if __name__ == "__main__":
    main(["ceiling", *sys.argv[1:]])
