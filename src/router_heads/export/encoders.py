"""A pair's encoder in the form that a deployment can run without torch."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.features.encoders import tracing
from router_heads.features.encoders.base import Encoder, probes
from router_heads.features.encoders.huggingface import ImageEncoder, TextEncoder
from router_heads.features.encoders.portable import INPUT, TOKENIZER, PortableEncoder
from router_heads.features.encoders.preprocessing import ImageSteps
from router_heads.storage.process import log_level

MOST_WEIGHT_BYTES = 2_000_000_000  # one ONNX file holds less than 2 GiB
MOST_DISTANCE = 1e-2  # between unit vectors; torchvision resizes an image a little otherwise than Pillow


class _OneInput(nn.Module):
    def __init__(self, encoder: TextEncoder | ImageEncoder) -> None:
        super().__init__()
        self.model = encoder.model
        self.encoder = encoder

    def forward(self, *arrays: Tensor) -> Tensor:
        (values,) = arrays
        if isinstance(self.encoder, TextEncoder):
            return self.encoder.vectors(values, torch.ones_like(values))
        return self.encoder.vectors({"pixel_values": values})


def _width_and_height(size: Any) -> list[int] | None:
    if isinstance(size, int):
        return [size, size]
    return [size["width"], size["height"]] if size and size.get("width") else None


def _image_steps(settings: dict[str, Any]) -> ImageSteps:
    size = settings.get("size") if settings.get("do_resize", True) else None
    shortest = size.get("shortest_edge") if isinstance(size, dict) else None
    exact = _width_and_height(size)
    crop = _width_and_height(settings.get("crop_size")) if settings.get("do_center_crop") else None
    if shortest and settings.get("crop_pct"):  # ConvNeXt's and ResNet's way
        square = [shortest, shortest]
        exact, crop = (square, None) if shortest >= 384 else (None, square)
        shortest = int(shortest / settings["crop_pct"])
    normalises = settings.get("do_normalize", True)
    return ImageSteps(
        size=exact,
        shortest=None if exact else shortest,
        resample=int(settings.get("resample", 2)),
        crop=crop,
        scale=settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0,
        mean=np.broadcast_to(settings["image_mean"] if normalises else 0.0, 3).tolist(),
        deviation=np.broadcast_to(settings["image_std"] if normalises else 1.0, 3).tolist(),
    )


def _traced(encoder: TextEncoder | ImageEncoder, exporter: Any) -> PortableEncoder:
    module = _OneInput(encoder).eval()
    if isinstance(encoder, TextEncoder):
        steps = encoder.steps
        ids = torch.tensor([steps.padded(steps.cut(encoder.tokens(probes("text"))[1]))])
        axes = {1: "tokens"} if steps.pad_with is None else {}
        return PortableEncoder.of(
            exporter(module, (ids,), [INPUT], "vector", axes), steps, "float32", encoder.tokenizer_json() or ""
        )
    pixels = _image_steps(encoder.settings)
    example = torch.from_numpy(pixels.scaled(pixels.shaped(probes("image")[0])[None]))
    return PortableEncoder.of(exporter(module, (example,), [INPUT], "vector", {}), pixels, "float32")


def portable(encoder: Encoder, modality: str) -> PortableEncoder:
    """Raises InputError, with the reason, unless the result gives the encoder's own vectors for inputs of all sizes."""
    if isinstance(encoder, PortableEncoder):
        return PortableEncoder(encoder.form, encoder.contents)
    if not isinstance(encoder, TextEncoder | ImageEncoder):
        raise InputError("it is your own function")
    if sum(value.nbytes for value in encoder.model.parameters()) > MOST_WEIGHT_BYTES:
        raise InputError("its weights pass the 2 GB that an ONNX file can hold")
    if modality == "text" and not encoder.tokenizer_json():
        raise InputError("its tokenizer is not one that the tokenizers package can run")
    encoder.model.cpu()
    inputs = probes(modality, varied=True)
    expected = encoder(inputs)
    cause = ""
    for exporter in (tracing.recorded, tracing.captured):
        try:
            found = _traced(encoder, exporter)
            distance = np.linalg.norm(found(inputs) - expected, axis=1).max()
        except MemoryError:
            raise
        except Exception as error:  # the exporters raise many kinds
            cause = " ".join(str(error).split())[:200]
            continue
        if distance <= MOST_DISTANCE:
            return found
        cause = f"its ONNX form gives other vectors, at a distance of up to {distance:.2g}"
    raise InputError(cause)


@contextmanager
def _root_logger_silenced() -> Iterator[None]:
    """The quantiser writes advice there, which would also give it a handler for good."""
    handler = logging.NullHandler()
    logging.getLogger().addHandler(handler)
    try:
        with log_level(logging.ERROR, "root"):
            yield
    finally:
        logging.getLogger().removeHandler(handler)


def quantised(encoder: PortableEncoder) -> PortableEncoder | None:
    """With int8 weights in its matrix products and token table. None if it has none, or is small already."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    form = encoder.form
    if form.precision != "float32":
        return None
    with tempfile.TemporaryDirectory() as folder, _root_logger_silenced():
        path = Path(folder, "int8.onnx")
        quantize_dynamic(
            onnx.load_from_string(encoder.graph),
            path,
            op_types_to_quantize=["MatMul", "Gather"],
            per_channel=True,
            reduce_range=True,  # so that processors without VNNI do not saturate
            weight_type=QuantType.QInt8,
        )
        graph = path.read_bytes()
    if not any(node.op_type == "MatMulInteger" for node in onnx.load_from_string(graph).graph.node):
        return None
    steps = form.text or form.image
    assert steps
    return PortableEncoder.of(graph, steps, "int8", encoder.contents.get(TOKENIZER, b"").decode())
