"""Fashion-MNIST, and which of its images each part of the recipe may see."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
SPLIT_ROWS = {"train": 4000, "validation": 2000, "calibration": 1000, "test": 2000}
PROBE_IMAGES = 2000


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # (n, 28, 28) uint8
    labels: np.ndarray  # (n,)


def _read(folder: Path, prefix: str, rows: slice) -> Images:
    """Return some rows of Fashion-MNIST's training file (`prefix` "train") or test file ("t10k")."""

    def payload(name: str, header_bytes: int) -> np.ndarray:
        """Return the bytes of an IDX file that follow its header."""
        return np.frombuffer(
            gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes()), np.uint8, -1, header_bytes
        )

    return Images(payload("images-idx3", 16).reshape(-1, 28, 28)[rows], payload("labels-idx1", 8)[rows].astype(int))


def probe_images(folder: Path) -> Images:
    """Return the images on which SigLIP's linear probe is fitted."""
    return _read(folder, "train", slice(0, PROBE_IMAGES))


def specialist_images(folder: Path) -> Images:
    """Return the images on which the small models and the router's encoder are fitted."""
    return _read(folder, "train", slice(PROBE_IMAGES, None))


def router_images(folder: Path) -> Images:
    """Return the images of the router's splits, in the order of SPLIT_ROWS. No model is fitted on them."""
    return _read(folder, "t10k", slice(0, sum(SPLIT_ROWS.values())))
