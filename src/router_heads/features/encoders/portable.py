"""An encoder as an ONNX graph with its tokenizer or its image steps. It needs neither torch nor a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder, unit_rows
from router_heads.features.encoders.pixels import ImageSteps
from router_heads.features.encoders.tokens import TextSteps
from router_heads.storage.digests import digest, verified
from router_heads.storage.typed import optional

TOKENIZER = "tokenizer.json"
GRAPHS = {"text": "text_encoder.onnx", "image": "image_encoder.onnx"}
FILES = (TOKENIZER, *GRAPHS.values())
INPUT = "input"


def cpu_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class PortableForm:
    precision: str  # of the weights: float32, float16 or int8
    files: dict[str, str]  # each one's digest
    bytes: int
    text: TextSteps | None = optional()
    image: ImageSteps | None = optional()

    @property
    def modality(self) -> str:
        return "text" if self.text else "image"


class PortableEncoder(Encoder):
    """The graph takes one input at a time, so that no vector depends on its batch, as it would in int8."""

    batch_size = 256

    def __init__(self, form: PortableForm, contents: Mapping[str, bytes], threads: int = 0) -> None:
        """With 0 `threads`, onnxruntime takes one for each core."""
        self.form = form
        self.contents = dict(contents)
        self.threads = threads
        self.steps = form.text

    @classmethod
    def of(cls, graph: bytes, steps: TextSteps | ImageSteps, precision: str, tokenizer: str = "") -> "PortableEncoder":
        text, image = (steps, None) if isinstance(steps, TextSteps) else (None, steps)
        contents = {GRAPHS["text"]: graph, TOKENIZER: tokenizer.encode()} if text else {GRAPHS["image"]: graph}
        files = {name: digest(content) for name, content in contents.items()}
        return cls(PortableForm(precision, files, sum(map(len, contents.values())), text, image), contents)

    @classmethod
    def read(cls, folder: Path, form: PortableForm, remedy: str, threads: int = 0) -> "PortableEncoder":
        names = [name for name in FILES if name in form.files]
        return cls(
            form, {name: verified(folder / name, form.files[name], remedy).read_bytes() for name in names}, threads
        )

    def write(self, folder: Path) -> None:
        for name, content in self.contents.items():
            (folder / name).write_bytes(content)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_session", "tokenizer")}

    @property
    def graph(self) -> bytes:
        return self.contents[GRAPHS[self.form.modality]]

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return cpu_session(self.graph, self.threads)

    @cached_property
    def tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise InputError("This router's text encoder needs one more package: pip install tokenizers.") from None
        tokenizer = Tokenizer.from_str(self.contents[TOKENIZER].decode())
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        return [list(self.tokenizer.encode(text).ids) for text in texts]

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        assert self.form.text
        return self.form.text.tokens(self._tokenize, texts)

    def tokenizer_json(self) -> str | None:
        return self.contents[TOKENIZER].decode() if self.form.text else None

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        text = self.form.text
        image = self.form.image
        if text:
            inputs = (np.array([text.padded(text.cut(ids))], np.int64) for ids in self.tokens(items))
        else:
            assert image
            inputs = (image.scaled(image.shaped(item)[None]) for item in items)
        return unit_rows(np.concatenate([self._session.run(None, {INPUT: one})[0] for one in inputs]))
