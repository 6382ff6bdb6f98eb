"""Where the files that come with the package are: `conf/`, `sweeps/` and `examples/`."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]  # a wheel, or the checkout
