"""Any Hugging Face text, image or image-text model, frozen. Features are pooled and scaled to unit length."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder, unit_rows
from router_heads.storage.digests import digest

HEAD_SHARE = 0.25  # of a text that is too long; the rest comes from its end, where few-shot prompts differ
_IMAGE_STEPS = ("do_", "size", "crop_", "resample", "rescale_", "image_mean", "image_std")


class Pretrained:
    """One loaded model. An image-text model serves both modalities."""

    def __init__(self, name: str) -> None:
        try:
            import torch
            import transformers
        except ImportError:
            raise InputError(
                f'The encoder {name!r} needs transformers: pip install ".[encoders]". For text, --encoder hashing '
                "needs nothing more."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        with torch.random.fork_rng(devices=[]):
            model, report = self.load("AutoModel", dtype=torch.float32, output_loading_info=True)
        self.untrained = set(report["missing_keys"])  # such as the pooler of a classification checkpoint
        if any("pooler" not in key for key in self.untrained):
            raise InputError(f"The encoder {name!r} lacks the weights {sorted(self.untrained)[:3]}.")
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = model.eval().requires_grad_(False).to(self.device)
        self.dual = hasattr(model, "get_text_features") and hasattr(model, "get_image_features")
        alone = "image" if model.main_input_name == "pixel_values" else "text"
        self.modalities = {"text", "image"} if self.dual else {alone}

    def load(self, auto_class: str, **options: Any) -> Any:
        import transformers

        try:
            return getattr(transformers, auto_class).from_pretrained(self.name, trust_remote_code=False, **options)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The encoder {self.name!r} cannot be loaded: {cause}") from None

    def identity(self, preprocessing: Any) -> dict[str, Any]:
        return {"kind": "huggingface", "name": self.name, "fingerprint": digest([self._weights, preprocessing])}

    @cached_property
    def _weights(self) -> str:
        trained = {key: value for key, value in self.model.named_parameters() if key not in self.untrained}
        # Sorted by content and not by name: transformers renames parameters between releases.
        return digest(sorted(digest(value.cpu().numpy().tobytes()) for value in trained.values()))


def _pooled(output: Any) -> Any:
    return getattr(output, "pooler_output", output)


class TextEncoder(Encoder):
    def __init__(self, pretrained: Pretrained, max_tokens: int) -> None:
        self.pretrained, self.tokenizer = pretrained, pretrained.load("AutoTokenizer")
        positions = getattr(pretrained.model.config.get_text_config(), "max_position_embeddings", None)
        self.max_tokens = min(max_tokens, self.tokenizer.model_max_length, positions or max_tokens)
        sample = self.tokenizer("A sample: Été, 12 apples!")["input_ids"]
        preprocessing = [sorted(self.tokenizer.get_vocab().items()), sample, self.max_tokens, HEAD_SHARE]
        self.identity = pretrained.identity(preprocessing) | {"max_tokens": self.max_tokens}

    def seen(self, texts: Sequence[str]) -> list[tuple[tuple[int, ...], bool]]:
        head, kept = max(1, int(HEAD_SHARE * self.max_tokens)), []
        for ids in self.tokenizer(list(texts), verbose=False)["input_ids"]:
            cut = len(ids) > self.max_tokens
            kept.append((tuple(ids[:head] + ids[head - self.max_tokens :] if cut else ids or [0]), cut))
        return kept

    def __call__(self, items: Sequence[str]) -> np.ndarray:
        import torch

        model, rows = self.pretrained.model, [ids for ids, _ in self.seen(items)]
        fixed = "siglip" in model.config.model_type  # trained on full-length padding, with no mask
        width, pad = self.max_tokens if fixed else max(map(len, rows)), self.tokenizer.pad_token_id or 0
        ids = torch.tensor([row + (pad,) * (width - len(row)) for row in rows], device=model.device)
        mask = (torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]).to(ids)
        with torch.no_grad():
            if self.pretrained.dual:
                features = _pooled(model.get_text_features(input_ids=ids, attention_mask=None if fixed else mask))
            else:
                stack = model.get_encoder() if model.config.is_encoder_decoder else model
                features = (stack(input_ids=ids, attention_mask=mask).last_hidden_state * mask[..., None]).sum(1)
        return unit_rows(features.cpu().numpy())


class ImageEncoder(Encoder):
    batch_size = 8

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        self.processor = pretrained.load("AutoImageProcessor")
        settings = json.loads(self.processor.to_json_string())
        self.identity = pretrained.identity({k: v for k, v in settings.items() if k.startswith(_IMAGE_STEPS)})

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        import torch

        model = self.pretrained.model
        inputs = self.processor(images=list(items), return_tensors="pt").to(model.device)
        with torch.no_grad():
            if self.pretrained.dual:
                features = _pooled(model.get_image_features(**inputs))
            else:
                output = model(**inputs)
                features = None if self.pretrained.untrained else getattr(output, "pooler_output", None)
                if features is None:
                    hidden = output.last_hidden_state
                    features = hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))
        return unit_rows(features.flatten(1).cpu().numpy())
