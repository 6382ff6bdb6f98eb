"""Text models that name their own pooling, dense layers and prompt. sentence-transformers loads and runs them."""

import json
from pathlib import Path
from typing import Any

from router_heads.errors import InputError, needs_extra
from router_heads.features.encoders.huggingface import TextEncoder, weights_digest
from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.features.encoders.tokens import HEAD_SHARE, TextSteps
from router_heads.storage.digests import digest

OWN_POOLING = "own"


def _config(name: str, file: str) -> Any:
    """None if the model has no such file."""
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
    flagged = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
    return pooling.get("pooling_mode", flagged) in ("mean", ["mean"], ["pooling_mode_mean_tokens"])


def has_own_pooling(name: str) -> bool:
    """False also for a model that asks for the plain mean, as MiniLM does: it keeps the identity that it always had."""
    modules = _config(name, "modules.json") or []
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:1] != ["Transformer"]:
        return False
    if kinds[1:] not in (["Pooling"], ["Pooling", "Normalize"]) or modules[0]["path"]:
        return True
    settings = _config(name, "config_sentence_transformers.json") or {}
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"))
    lowers = (_config(name, "sentence_bert_config.json") or {}).get("do_lower_case")
    return bool(prompt or lowers) or not _is_mean(_config(name, f"{modules[1]['path']}/config.json") or {})


def _loaded(name: str) -> Any:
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
    """It is given our tokens, so that a long text is cut as for any other model."""

    def __init__(self, name: str, max_tokens: int) -> None:
        model = _loaded(name)
        self.model = model
        self.tokenizer = model.tokenizer
        positions = getattr(model[0].auto_model.config, "max_position_embeddings", None) or max_tokens
        prompt = model.prompts.get(model.default_prompt_name) or ""
        self.steps = TextSteps(min(max_tokens, positions, model.max_seq_length or max_tokens), prompt)
        self._prompt_tokens = self._count_prompt()
        weights = weights_digest(value for key, value in model.named_parameters() if "pooler" not in key)
        layers = [type(layer).__name__ for layer in model]
        preprocessing = [*self.vocabulary(), self.steps.max_tokens, HEAD_SHARE, prompt, layers, self._behaviour()]
        fingerprint = digest([weights, preprocessing])
        self.identity = EncoderIdentity("huggingface", name, fingerprint, self.steps.max_tokens, OWN_POOLING)

    def _behaviour(self) -> list[Any]:
        """What the layers do besides their weights, in words that do not change with the library's releases."""
        activations = [type(layer.activation_function).__name__ for layer in self.model if hasattr(layer, "linear")]
        pooling = next((layer for layer in self.model if hasattr(layer, "include_prompt")), None)
        if pooling is None:
            return activations
        return [*activations, str(pooling.pooling_mode), pooling.include_prompt]

    def _count_prompt(self) -> dict[str, int]:
        """For a pooling that leaves the prompt out. The token that ends a text is no part of it."""
        if not self.steps.prompt:
            return {}
        (ids,) = self.tokens([""])
        return {"prompt_length": len(ids) - (ids[-1] in self.tokenizer.all_special_ids)}

    def vectors(self, ids: Any, mask: Any) -> Any:
        return self.model({"input_ids": ids, "attention_mask": mask, **self._prompt_tokens})["sentence_embedding"]
