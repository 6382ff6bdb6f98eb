"""The encoders that an exported router holds as ONNX, and the features that they will really give."""

import logging
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.data.pool import Dataset, Split
from router_heads.data.raw_inputs import raw_inputs
from router_heads.deploy.folder import held_modalities
from router_heads.errors import InputError
from router_heads.features.branches import KINDS
from router_heads.features.encoders import tracing
from router_heads.features.encoders.base import Encoder, EncoderIdentity, GivenEncoders, encode_all, probes
from router_heads.features.encoders.huggingface import ImageEncoder, TextEncoder
from router_heads.features.encoders.loading import EncoderLoader
from router_heads.features.encoders.portable import INPUT, TOKENIZER, DistilledEncoder, PortableEncoder
from router_heads.features.encoders.preprocessing import ImageSteps
from router_heads.features.featuriser import FeatureForm
from router_heads.features.rows import whole
from router_heads.storage.process import log_level

log = logging.getLogger(__name__)
MOST_WEIGHT_BYTES = 2_000_000_000  # one ONNX file holds less than 2 GiB
MOST_DISTANCE = 1e-2  # between unit vectors; torchvision resizes an image a little differently from Pillow
UNCHECKED = "The held encoder was checked on built-in inputs only."


class _OneInput(nn.Module):
    """An encoder as a module of one tensor, which holds the token ids or the pixels of one input."""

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
    """Return an image processor's size as `[width, height]`, or None if it does not give both."""
    if isinstance(size, int):
        return [size, size]
    return [size["width"], size["height"]] if size and size.get("width") else None


def _image_steps(settings: dict[str, Any]) -> ImageSteps:
    """Return the steps that do what a Hugging Face image processor with these settings does."""
    size = settings.get("size") if settings.get("do_resize", True) else None
    shortest = size.get("shortest_edge") if isinstance(size, dict) else None
    fixed_size = _width_and_height(size)
    crop = _width_and_height(settings.get("crop_size")) if settings.get("do_center_crop") else None
    if shortest and settings.get("crop_pct"):  # ConvNeXt's and ResNet's way
        square = [shortest, shortest]
        fixed_size, crop = (square, None) if shortest >= 384 else (None, square)
        shortest = int(shortest / settings["crop_pct"])
    normalises = settings.get("do_normalize", True)
    return ImageSteps(
        size=fixed_size,
        shortest=None if fixed_size else shortest,
        resample=int(settings.get("resample", 2)),
        crop=crop,
        scale=settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0,
        mean=np.broadcast_to(settings["image_mean"] if normalises else 0.0, 3).tolist(),
        deviation=np.broadcast_to(settings["image_std"] if normalises else 1.0, 3).tolist(),
    )


def _traced(encoder: TextEncoder | ImageEncoder, exporter: Any) -> PortableEncoder:
    """Return the encoder in ONNX form, from one of the exporters in `tracing`."""
    module = _OneInput(encoder).eval()
    if isinstance(encoder, TextEncoder):
        steps = encoder.steps
        ids = torch.tensor([steps.padded(steps.cut(encoder.tokens(probes("text"))[1]))])
        axes = {1: "tokens"} if steps.pad_with is None else {}
        return PortableEncoder.of(
            exporter(module, (ids,), [INPUT], "vector", axes), steps, "float32", encoder.tokenizer_json() or ""
        )
    image_steps = _image_steps(encoder.settings)
    example = torch.from_numpy(image_steps.scaled(image_steps.shaped(probes("image")[0])[None]))
    return PortableEncoder.of(exporter(module, (example,), [INPUT], "vector", {}), image_steps, "float32")


def portable(encoder: Encoder, modality: str) -> PortableEncoder:
    """Return the encoder in ONNX form.

    Raise an `InputError` with the reason, unless that form gives the encoder's vectors for inputs of all sizes.
    """
    if isinstance(encoder, PortableEncoder):
        return PortableEncoder(encoder.form, encoder.contents)
    if not isinstance(encoder, TextEncoder | ImageEncoder):
        raise InputError("it is your own function")
    if sum(value.nbytes for value in encoder.model.parameters()) > MOST_WEIGHT_BYTES:
        raise InputError("its weights exceed the 2 GB that an ONNX file can hold")
    if modality == "text" and not encoder.tokenizer_json():
        raise InputError("its tokenizer is not one that the tokenizers package can run")
    encoder.model.cpu()
    inputs = probes(modality, varied=True)
    expected = encoder(inputs)
    cause = ""
    for exporter in (tracing.with_torchscript_exporter, tracing.with_dynamo_exporter):
        try:
            exported = _traced(encoder, exporter)
            distance = np.linalg.norm(exported(inputs) - expected, axis=1).max()
        except MemoryError:
            raise
        except Exception as error:  # the exporters raise many kinds
            cause = " ".join(str(error).split())[:200]
            continue
        if distance <= MOST_DISTANCE:
            return exported
        cause = f"its ONNX form gives other vectors, at a distance of up to {distance:.2g}"
    raise InputError(cause)


@contextmanager
def _root_logger_silenced() -> Iterator[None]:
    """Silence the root logger. The quantiser writes advice there, which would also give it a handler for good."""
    handler = logging.NullHandler()
    logging.getLogger().addHandler(handler)
    try:
        with log_level(logging.ERROR, "root"):
            yield
    finally:
        logging.getLogger().removeHandler(handler)


def _quantised(encoder: PortableEncoder) -> PortableEncoder | None:
    """Return the encoder with int8 weights in its matrix products and token table.

    Return None if it has no matrix products, or is not in float32 and so is small already.
    """
    import onnx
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


@dataclass
class HeldEncoders:
    """The encoders that a router will hold. Featurisers can use them as they use a deployment's."""

    form: FeatureForm
    encoders: dict[str, PortableEncoder] = field(default_factory=dict)
    exact: dict[str, PortableEncoder] = field(default_factory=dict)  # the same, before they were quantised to int8
    taught_on: dict[str, np.ndarray] = field(default_factory=dict)  # the hashes of a distilled one's training inputs
    failed: list[str] = field(default_factory=list)  # the modalities whose encoder could not be exported
    warnings: list[str] = field(default_factory=list)

    @property
    def is_int8(self) -> bool:
        return any(encoder.form.precision == "int8" for encoder in self.encoders.values())

    def identity(self, modality: str) -> EncoderIdentity:
        return self.form.encoders[modality]

    def encode(self, modality: str, items: Sequence[Any]) -> np.ndarray:
        return encode_all(self.encoders[modality], modality, items)

    def share_of_limit(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoders["text"].share_of_limit(texts)

    def features(self, split: Split, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the branches that these encoders make from the raw inputs of some of a split's rows."""
        branches = {}
        for kind in KINDS:
            branch = kind.branches()[0]
            featuriser = kind.restore(self.form, self) if branch in self.encoders else None
            if featuriser:
                branches[branch] = whole(featuriser.transform({branch: raw_inputs(split, branch, rows)})[branch])
        return branches


def _held(pair: Dataset, branches: Collection[str], given: GivenEncoders, *, int8: bool) -> HeldEncoders:
    """Export the encoders behind these branches. One that cannot be exported is left out, with a warning."""
    choices = given.by_modality(pair.about.encoders)
    held = HeldEncoders(pair.about.form)
    loader = EncoderLoader()
    for modality, identity in pair.about.encoders.items():
        if modality not in branches or identity.kind in ("hashing", "arrays"):
            continue
        choice = choices.get(modality)
        encoder = None if choice is None else loader.recorded(identity, modality, choice)
        try:
            if identity.kind == "function":
                raise InputError("it is your own function")
            log.info("Exporting the %s encoder; --no-encoder leaves it out.", modality)
            encoder = encoder or loader.recorded(identity, modality)
            exported = portable(encoder, modality)
        except InputError as error:
            held.failed.append(modality)
            held.warnings.append(
                f"The router does not hold its {modality} encoder ({str(error).rstrip('.')}). For raw inputs, a "
                "deployment needs the encoder that made the training features, and the packages that it runs on."
            )
            continue
        if isinstance(encoder, DistilledEncoder):
            held.taught_on[modality] = encoder.taught_on()
        held.exact[modality] = exported
        quantised = _quantised(exported) if int8 else None
        held.encoders[modality] = quantised or exported
    if int8 and not held.is_int8:
        reason = " ".join(held.warnings) or "This router has none, or one that is already small."
        raise InputError(f"--int8 needs an exported transformer encoder. {reason}")
    return held


def encoders_for(
    out: Path, pair: Dataset, branches: Collection[str], given: GivenEncoders | None, *, int8: bool = False
) -> HeldEncoders:
    """Return the encoders for a router that will be written to `out`. If `given` is None, it holds none.

    Refuse if `out` holds an encoder already, and the new router would lose it because its export failed.
    """
    if given is None:
        return HeldEncoders(FeatureForm())
    held = _held(pair, branches, given, int8=int8)
    lost = [name for name in held_modalities(out) if name in held.failed]
    if lost:
        raise InputError(
            f"{out} holds a {lost[0]} encoder, and the new router would not. {' '.join(held.warnings)} Choose "
            "another folder, or pass --no-encoder."
        )
    return held
