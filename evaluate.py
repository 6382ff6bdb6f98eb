"""The same as `router-heads evaluate`."""

import sys

from router_heads.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
