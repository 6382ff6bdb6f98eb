"""Any Hugging Face text, image or image-text model, frozen. Features are pooled and scaled to unit length."""

import json
import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError, needs_extra
from router_heads.features.encoders.base import Encoder, EncoderIdentity, probes, unit_rows
from router_heads.features.encoders.preprocessing import HEAD_SHARE, TextSteps
from router_heads.storage.digests import digest

log = logging.getLogger(__name__)
_ALL_PATCHES = "all patches"
_IMAGE_STEPS = ("do_", "size", "crop_", "resample", "rescale_", "image_mean", "image_std")

_MODEL_POOLING = "own"  # recorded for a model that defines its pooling itself
# The tokens of one forward pass. On a CPU, a larger one leaves the processor's caches and gets slower.
_CPU_PASS_TOKENS = 1536
_GPU_PASS_TOKENS = 8192


def start_transformers(name: str) -> str:
    """Import the library quietly, and return the name under which the model is recorded."""
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise InputError(f"The encoder cannot be loaded from {name}: no such folder.")
    if "transformers" not in sys.modules:
        log.info("Loading the encoder %s.", name)
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError:
        missing = needs_extra(f"The encoder {name!r}", "encoders")
        raise InputError(
            f"{missing}\nFor text, --encoder hashing needs no extra packages, and neither does a router that was "
            "exported with its encoder."
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def _weights_digest(weights: Iterable[Any]) -> str:
    """Return a digest that ignores the weights' names and order, which transformers changes between releases."""
    return digest(sorted(digest(value.cpu().numpy().tobytes()) for value in weights))


class Pretrained:
    """One loaded model. An image-text model serves both modalities."""

    def __init__(self, name: str) -> None:
        self.name = start_transformers(name)
        import torch

        saved_as = "".join(self.load("AutoConfig").architectures or ())
        auto_class = "AutoModelForTextEncoding" if saved_as.endswith("T5EncoderModel") else "AutoModel"
        with torch.random.fork_rng(devices=[]):
            model, report = self.load(auto_class, dtype=torch.float32, output_loading_info=True)
        self.untrained = set(report["missing_keys"])  # such as the pooler of a classification checkpoint
        if any("pooler" not in key for key in self.untrained):
            raise InputError(f"The encoder {name!r} lacks the weights {sorted(self.untrained)[:3]}.")
        self.model = model.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")
        self.dual = hasattr(model, "get_text_features") and hasattr(model, "get_image_features")
        sole_modality = "image" if model.main_input_name == "pixel_values" else "text"
        self.modalities = {"text", "image"} if self.dual else {sole_modality}

    def load(self, auto_class: str, **options: Any) -> Any:
        """Load a part of the model through a class of transformers, such as `AutoTokenizer`, running no remote code."""
        import transformers

        try:
            return getattr(transformers, auto_class).from_pretrained(self.name, trust_remote_code=False, **options)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The encoder {self.name!r} cannot be loaded: {cause}") from None

    def identity(self, preprocessing: Any) -> EncoderIdentity:
        """Return the identity of this model's weights together with the given preprocessing."""
        return EncoderIdentity("huggingface", self.name, digest([self._weights, preprocessing]))

    @cached_property
    def _weights(self) -> str:
        """The digest of the weights that the checkpoint holds."""
        return _weights_digest(value for key, value in self.model.named_parameters() if key not in self.untrained)


def _pooled(output: Any) -> Any:
    """Return the pooled features of a model's output, which may be those features already."""
    return getattr(output, "pooler_output", output)


def passes_of_like_length(lengths: Sequence[int], most_tokens: int) -> list[list[int]]:
    """Group the texts' positions from short to long, so that each group, with its padding, fits in `most_tokens`.

    A text that is longer than that goes alone.
    """
    passes: list[list[int]] = []
    for index in np.argsort(lengths, kind="stable").tolist():
        if not passes or (len(passes[-1]) + 1) * lengths[index] > most_tokens:
            passes.append([])
        passes[-1].append(index)
    return passes


class TextEncoder(Encoder):
    """Encodes a text as the mean over its tokens, or as the text features of an image-text model."""

    batch_size = 128
    steps: TextSteps

    def __init__(self, pretrained: Pretrained, max_tokens: int) -> None:
        self.model = pretrained.model
        self._dual = pretrained.dual
        self.tokenizer = pretrained.load("AutoTokenizer")
        positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        max_tokens = min(max_tokens, self.tokenizer.model_max_length, positions or max_tokens)
        is_padded = "siglip" in self.model.config.model_type
        self.steps = TextSteps(max_tokens, pad_with=(self.tokenizer.pad_token_id or 0) if is_padded else None)
        preprocessing = [*self.vocabulary(), max_tokens, HEAD_SHARE]
        self.identity = replace(pretrained.identity(preprocessing), max_tokens=max_tokens)

    def vocabulary(self) -> list[Any]:
        """Return what tells one tokenizer from another: its vocabulary, and its ids for a sample text."""
        return [sorted(self.tokenizer.get_vocab().items()), self.tokenizer("A sample: Été, 12 apples!")["input_ids"]]

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return self.steps.tokens(lambda batch: self.tokenizer(batch, verbose=False)["input_ids"], texts)

    def tokenizer_json(self) -> str | None:
        from tokenizers import Tokenizer

        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            return None
        copy = Tokenizer.from_str(backend.to_str())
        copy.no_truncation()
        copy.no_padding()
        return str(copy.to_str())

    def vectors(self, ids: Any, mask: Any) -> Any:
        """Return `(texts, width)` vectors, not yet of unit length, from tensors `(texts, tokens)`."""
        if self._dual:
            mask = mask if self.steps.pad_with is None else None
            return _pooled(self.model.get_text_features(input_ids=ids, attention_mask=mask))
        stack = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        return (stack(input_ids=ids, attention_mask=mask).last_hidden_state * mask[..., None]).sum(1)

    def __call__(self, items: Sequence[str]) -> np.ndarray:
        rows = [self.steps.padded(self.steps.cut(ids)) for ids in self.tokens(items)]
        most_tokens = _CPU_PASS_TOKENS if self.model.device.type == "cpu" else _GPU_PASS_TOKENS
        passes = passes_of_like_length([len(row) for row in rows], most_tokens)
        vectors = np.concatenate([self._one_pass([rows[index] for index in indices]) for indices in passes])
        return np.asarray(vectors[np.argsort(np.concatenate(passes))])  # back in the order of `items`

    def _one_pass(self, rows: Sequence[list[int]]) -> np.ndarray:
        """Return the unit vectors of these token ids, which are padded to the longest."""
        import torch

        width = max(map(len, rows))
        pad = self.tokenizer.pad_token_id or 0
        ids = torch.tensor([row + [pad] * (width - len(row)) for row in rows], device=self.model.device)
        mask = (torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]).to(ids)
        with torch.no_grad():
            return unit_rows(self.vectors(ids, mask).cpu().numpy())


class ImageEncoder(Encoder):
    """Encodes an image as the model's pooled output, or else as the mean over its patches.

    A masked autoencoder sees all of its patches, in order, unless `masked` asks for release 0.1's random few.
    """

    batch_size = 8

    def __init__(self, pretrained: Pretrained, *, masked: bool = False) -> None:
        self.model = pretrained.model
        self._pretrained = pretrained
        self.processor = pretrained.load("AutoImageProcessor")
        self.settings = json.loads(self.processor.to_json_string())
        steps = {key: value for key, value in self.settings.items() if key.startswith(_IMAGE_STEPS)}
        self._unmasks = not masked and self.model.config.model_type == "vit_mae"
        self.identity = pretrained.identity(steps)
        if self._unmasks:
            self.model.config.mask_ratio = 0.0
            self.identity = replace(pretrained.identity([steps, _ALL_PATCHES]), pooling=_ALL_PATCHES)
        if not masked:
            self._require_deterministic()

    def _require_deterministic(self) -> None:
        """Refuse a model that gives two different vectors for the same image."""
        import torch

        image = probes("image")[1:]
        with torch.random.fork_rng(devices=[]):
            if not np.allclose(self(image), self(image), atol=1e-5):
                raise InputError(
                    f"The encoder {self._pretrained.name!r} gives a different vector each time for the same input. "
                    "Choose another encoder."
                )

    def vectors(self, inputs: Mapping[str, Any]) -> Any:
        """Return `(images, width)` vectors, not yet of unit length, from the image processor's tensors."""
        import torch

        if self._pretrained.dual:
            return _pooled(self.model.get_image_features(**inputs))
        if self._unmasks:
            pixels = inputs["pixel_values"]
            patch = self.model.config.patch_size
            patches = (pixels.shape[2] // patch) * (pixels.shape[3] // patch)
            # The model shuffles its patches by sorting this noise, so a ramp keeps them in order.
            inputs = {**inputs, "noise": torch.arange(patches).to(pixels).expand(pixels.shape[0], -1)}
        output = self.model(**inputs)
        features = None if self._pretrained.untrained else getattr(output, "pooler_output", None)
        if features is None:
            hidden = output.last_hidden_state
            features = hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))
        return features.flatten(1)

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        import torch

        inputs = self.processor(images=list(items), return_tensors="pt").to(self.model.device)
        with torch.no_grad():
            return unit_rows(self.vectors(inputs).cpu().numpy())


def _model_json(name: str, file: str) -> Any:
    """Return one of a model's JSON files, or None if it has no such file."""
    from transformers.utils import cached_file

    try:
        path = cached_file(name, file)
    except (OSError, ValueError):
        return None
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"The encoder {name!r} cannot be loaded: its {file} is not valid JSON ({error}).") from None


def _is_mean(pooling: dict[str, Any]) -> bool:
    """Return whether the pooling config of sentence-transformers, in its old or new form, asks for the plain mean."""
    flagged = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
    return pooling.get("pooling_mode", flagged) in ("mean", ["mean"], ["pooling_mode_mean_tokens"])


def has_own_pooling(name: str) -> bool:
    """Return whether a model defines pooling, layers or a prompt that need sentence-transformers.

    One that asks for the plain mean, as MiniLM does, does not: it keeps the identity that it always had.
    """
    modules = _model_json(name, "modules.json") or []
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:1] != ["Transformer"]:
        return False
    if kinds[1:] not in (["Pooling"], ["Pooling", "Normalize"]) or modules[0]["path"]:
        return True
    settings = _model_json(name, "config_sentence_transformers.json") or {}
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"))
    lower_cases = (_model_json(name, "sentence_bert_config.json") or {}).get("do_lower_case")
    return bool(prompt or lower_cases) or not _is_mean(_model_json(name, f"{modules[1]['path']}/config.json") or {})


def _sentence_transformer(name: str) -> Any:
    """Load a frozen model with sentence-transformers, running no remote code."""
    import torch

    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(needs_extra(f"The encoder {name!r}", "encoders")) from None
    try:
        with torch.random.fork_rng(devices=[]):
            model = SentenceTransformer(name, trust_remote_code=False, model_kwargs={"dtype": torch.float32})
    except Exception as error:
        raise InputError(f"The encoder {name!r} cannot be loaded: {' '.join(str(error).split())[:300]}") from None
    return model.eval().requires_grad_(False)


class SentenceEncoder(TextEncoder):
    """A text model that names its own pooling, dense layers and prompt, which sentence-transformers runs.

    It is given our tokens, so that a long text is cut as for any other model.
    """

    def __init__(self, name: str, max_tokens: int) -> None:
        model = _sentence_transformer(name)
        self.model = model
        self.tokenizer = model.tokenizer
        positions = getattr(model[0].auto_model.config, "max_position_embeddings", None) or max_tokens
        prompt = model.prompts.get(model.default_prompt_name) or ""
        self.steps = TextSteps(min(max_tokens, positions, model.max_seq_length or max_tokens), prompt)
        self._prompt_tokens = self._prompt_length()
        weights = _weights_digest(value for key, value in model.named_parameters() if "pooler" not in key)
        layers = [type(layer).__name__ for layer in model]
        preprocessing = [*self.vocabulary(), self.steps.max_tokens, HEAD_SHARE, prompt, layers, self._behaviour()]
        fingerprint = digest([weights, preprocessing])
        self.identity = EncoderIdentity("huggingface", name, fingerprint, self.steps.max_tokens, _MODEL_POOLING)

    def _behaviour(self) -> list[Any]:
        """Return what the layers do besides their weights, in words that do not change with the library's releases."""
        activations = [type(layer.activation_function).__name__ for layer in self.model if hasattr(layer, "linear")]
        pooling = next((layer for layer in self.model if hasattr(layer, "include_prompt")), None)
        if pooling is None:
            return activations
        return [*activations, str(pooling.pooling_mode), pooling.include_prompt]

    def _prompt_length(self) -> dict[str, int]:
        """Return the model's input `prompt_length`, for a pooling that leaves the prompt out; empty without a prompt.

        The token that ends a text is not counted.
        """
        if not self.steps.prompt:
            return {}
        (ids,) = self.tokens([""])
        return {"prompt_length": len(ids) - (ids[-1] in self.tokenizer.all_special_ids)}

    def vectors(self, ids: Any, mask: Any) -> Any:
        return self.model({"input_ids": ids, "attention_mask": mask, **self._prompt_tokens})["sentence_embedding"]
