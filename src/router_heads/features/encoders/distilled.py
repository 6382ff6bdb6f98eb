"""The folder of a distilled encoder, which `--encoder` takes."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.features.encoders.portable import FILES, PortableEncoder, PortableForm
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json

DOCUMENT = "encoder.json"
TAUGHT_ON = "taught_on.npy"
ENCODER_FORMAT = Format("router-heads encoder", 1, "Distil it again, or restore it from a copy.")


@dataclass(frozen=True)
class DistilledDocument:
    teacher: str
    width: int
    inputs: int
    held_out: int  # of those inputs, the ones that it was not fitted on
    similarity: float  # on those, the mean cosine to the teacher's vector
    mean_similarity: float  # the same for one constant vector, which knows nothing of the input
    form: PortableForm
    taught_on: str  # the digest of the file of the inputs' hashes


def is_distilled(name: str | Path) -> bool:
    return ENCODER_FORMAT.names(Path(name) / DOCUMENT)


class DistilledEncoder(PortableEncoder):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.document = ENCODER_FORMAT.load(folder / DOCUMENT, DistilledDocument)
        form = self.document.form
        super().__init__(form, PortableEncoder.read(folder, form, ENCODER_FORMAT.remedy).contents, threads=1)
        fingerprint = digest(as_json(form))
        self.identity = EncoderIdentity("distilled", str(folder.resolve()), fingerprint, teacher=self.document.teacher)

    def taught_on(self) -> np.ndarray:
        return np.load(verified(self.folder / TAUGHT_ON, self.document.taught_on, ENCODER_FORMAT.remedy))


def require_replaceable(folder: Path, *, force: bool) -> None:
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
    content = io.BytesIO()
    np.save(content, np.unique(hashes), allow_pickle=False)
    return content.getvalue()


def write_distilled(folder: Path, document: DistilledDocument, encoder: PortableEncoder, taught_on: bytes) -> None:
    require_replaceable(folder, force=True)
    with building(folder, replacing=[DOCUMENT, TAUGHT_ON, *FILES]) as private:
        encoder.write(private)
        (private / TAUGHT_ON).write_bytes(taught_on)
        ENCODER_FORMAT.write(private / DOCUMENT, document)
