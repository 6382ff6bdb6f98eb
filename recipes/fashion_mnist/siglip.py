"""Step 1: embed the images with SigLIP. Chunks are kept, so an interrupted run resumes."""

import argparse
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from router_heads.storage.atomic import write_file
from router_heads.training.grouped.stack import ONEDNN, onednn_linear

from .images import CLASSES, DEBIAN_FOLDER, probe_images, router_images

MODEL = "google/siglip-base-patch16-224"
CHUNK = 100  # images in one saved file
BATCH = 4  # images in one forward pass


class _OneDnnLinear(torch.nn.Linear):
    """A linear layer that computes in float32 through oneDNN, which is faster than torch's default on AMD CPUs."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return onednn_linear(x, self.weight, self.bias)


class Siglip:
    """The large model, which embeds images and class names in one space."""

    def __init__(self, *, onednn: bool = True) -> None:
        self.model: Any = AutoModel.from_pretrained(MODEL).eval()
        self.processor: Any = AutoProcessor.from_pretrained(MODEL)
        if onednn and ONEDNN:
            for module in self.model.vision_model.encoder.modules():
                if type(module) is torch.nn.Linear:
                    module.__class__ = _OneDnnLinear

    @torch.no_grad()
    def embed_images(self, pixels: np.ndarray) -> np.ndarray:
        """Return a unit vector for each image of `pixels`, which has the shape (n, 28, 28)."""
        inputs = self.processor(images=[Image.fromarray(image).convert("RGB") for image in pixels], return_tensors="pt")
        return torch.nn.functional.normalize(self.model.vision_model(**inputs).pooler_output).numpy()

    @torch.no_grad()
    def embed_classes(self) -> np.ndarray:
        """Return a unit vector for each class's prompt, for zero-shot classification."""
        prompts = [f"a photo of a {name}." for name in CLASSES]
        inputs = self.processor(text=prompts, padding="max_length", max_length=64, return_tensors="pt")
        return torch.nn.functional.normalize(self.model.text_model(inputs["input_ids"]).pooler_output).numpy()


def read_embeddings(work: Path, part: str) -> np.ndarray:
    """Return the saved embeddings of one `part`: "probe", "router" or "classes"."""
    return np.concatenate([np.load(path) for path in sorted(work.glob(f"{part}-*.npy"))])


def _save(path: Path, array: np.ndarray) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_file(path, content.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="do every Nth chunk")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    siglip = Siglip()
    if args.shard[0] == 0:
        _save(args.work / "classes-00000.npy", siglip.embed_classes())
    for part, images in (("probe", probe_images(args.data)), ("router", router_images(args.data))):
        for start in range(0, len(images.labels), CHUNK)[args.shard[0] :: args.shard[1]]:
            path = args.work / f"{part}-{start:05d}.npy"
            if not path.exists():
                batches = np.split(images.pixels[start : start + CHUNK], CHUNK // BATCH)
                _save(path, np.concatenate([siglip.embed_images(batch) for batch in batches]))
                print(path.name, flush=True)


if __name__ == "__main__":
    main()
