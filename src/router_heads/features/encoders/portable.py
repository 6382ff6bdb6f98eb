"""An encoder as an ONNX graph with its tokenizer or its image steps. It needs neither torch nor a network.

An exported router holds its encoders in this form, and a distilled encoder is one in a folder of its own.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder, EncoderIdentity, unit_rows
from router_heads.features.encoders.preprocessing import ImageSteps, TextSteps
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json, optional

TOKENIZER = "tokenizer.json"
GRAPHS = {"text": "text_encoder.onnx", "image": "image_encoder.onnx"}
FILES = (TOKENIZER, *GRAPHS.values())
INPUT = "input"

_DOCUMENT = "encoder.json"
_TAUGHT_ON = "taught_on.npy"
ENCODER_FORMAT = Format("router-heads encoder", 1, "Distil it again, or restore it from a copy.")


def cpu_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Return a quiet onnxruntime session that runs the graph on the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class PortableForm:
    """The stored description of a portable encoder: its files, and the steps for either texts or images."""

    precision: str  # of the weights: float32, float16 or int8
    files: dict[str, str]  # each one's digest
    bytes: int
    text: TextSteps | None = optional()
    image: ImageSteps | None = optional()

    @property
    def modality(self) -> str:
        return "text" if self.text else "image"


class PortableEncoder(Encoder):
    """An encoder that onnxruntime runs.

    The graph takes one input at a time, so that no vector depends on its batch, as it would in int8.
    """

    batch_size = 256

    def __init__(self, form: PortableForm, contents: Mapping[str, bytes], threads: int = 0) -> None:
        """Hold the files' `contents`, by name. With 0 `threads`, onnxruntime takes one for each core."""
        self.form = form
        self.contents = dict(contents)
        self.threads = threads
        self.steps = form.text

    @classmethod
    def of(cls, graph: bytes, steps: TextSteps | ImageSteps, precision: str, tokenizer: str = "") -> "PortableEncoder":
        """Return the encoder of a newly exported graph. One for texts also needs its `tokenizer`, as JSON."""
        text, image = (steps, None) if isinstance(steps, TextSteps) else (None, steps)
        contents = {GRAPHS["text"]: graph, TOKENIZER: tokenizer.encode()} if text else {GRAPHS["image"]: graph}
        files = {name: digest(content) for name, content in contents.items()}
        return cls(PortableForm(precision, files, sum(map(len, contents.values())), text, image), contents)

    @classmethod
    def read(cls, folder: Path, form: PortableForm, remedy: str, threads: int = 0) -> "PortableEncoder":
        """Read an encoder's files from a folder, and check their digests. `remedy` is the advice if one is damaged."""
        names = [name for name in FILES if name in form.files]
        return cls(
            form, {name: verified(folder / name, form.files[name], remedy).read_bytes() for name in names}, threads
        )

    def write(self, folder: Path) -> None:
        for name, content in self.contents.items():
            (folder / name).write_bytes(content)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the session and the tokenizer out of a pickle. A copy makes them again."""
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
        text_steps = self.form.text
        image_steps = self.form.image
        if text_steps:
            inputs = (np.array([text_steps.padded(text_steps.cut(ids))], np.int64) for ids in self.tokens(items))
        else:
            assert image_steps
            inputs = (image_steps.scaled(image_steps.shaped(item)[None]) for item in items)
        return unit_rows(np.concatenate([self._session.run(None, {INPUT: array})[0] for array in inputs]))


@dataclass(frozen=True)
class DistilledDocument:
    """The `encoder.json` of a distilled encoder."""

    teacher: str
    width: int
    inputs: int
    held_out: int  # of those inputs, the ones that it was not fitted on
    similarity: float  # on those, the mean cosine to the teacher's vector
    mean_similarity: float  # the same for one constant vector, which knows nothing of the input
    form: PortableForm
    taught_on: str  # the digest of the file of the inputs' hashes


def is_distilled(name: str | Path) -> bool:
    """Return whether a name is the folder of a distilled encoder."""
    return ENCODER_FORMAT.names(Path(name) / _DOCUMENT)


class DistilledEncoder(PortableEncoder):
    """A portable encoder in a folder of its own, which `distil` writes and `--encoder` takes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.document = ENCODER_FORMAT.load(folder / _DOCUMENT, DistilledDocument)
        form = self.document.form
        super().__init__(form, PortableEncoder.read(folder, form, ENCODER_FORMAT.remedy).contents, threads=1)
        fingerprint = digest(as_json(form))
        self.identity = EncoderIdentity("distilled", str(folder.resolve()), fingerprint, teacher=self.document.teacher)

    def taught_on(self) -> np.ndarray:
        """Return the hashes of the inputs that it was distilled on."""
        return np.load(verified(self.folder / _TAUGHT_ON, self.document.taught_on, ENCODER_FORMAT.remedy))


def require_replaceable(folder: Path, *, force: bool) -> None:
    """Refuse a folder unless it is new or empty or, with `force`, holds a distilled encoder.

    The working directory is always refused.
    """
    if is_distilled(folder) and not force:
        raise InputError(
            f"{folder} holds a distilled encoder, which the pairs that were imported with it need. Choose another "
            "folder, or replace it with --force."
        )
    if (
        folder.is_file()
        or folder.resolve() == Path.cwd()
        or (folder.is_dir() and any(folder.iterdir()) and not is_distilled(folder))
    ):
        raise InputError(f"{folder} holds something other than a distilled encoder. Choose a new or empty folder.")


def hashes_file(hashes: np.ndarray) -> bytes:
    """Return the distinct hashes as the content of a `.npy` file."""
    content = io.BytesIO()
    np.save(content, np.unique(hashes), allow_pickle=False)
    return content.getvalue()


def write_distilled(folder: Path, document: DistilledDocument, encoder: PortableEncoder, taught_on: bytes) -> None:
    """Write a distilled encoder's folder whole, or leave it as it was. `taught_on` comes from `hashes_file`."""
    require_replaceable(folder, force=True)
    with building(folder, replacing=[_DOCUMENT, _TAUGHT_ON, *FILES]) as staging:
        encoder.write(staging)
        (staging / _TAUGHT_ON).write_bytes(taught_on)
        ENCODER_FORMAT.write(staging / _DOCUMENT, document)
