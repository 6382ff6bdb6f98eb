"""What the W&B runs in a study's folder say about themselves. W&B has no public reader for its local files."""

import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from router_heads.runs.study import Study

_BLOCK = 32768
_HEADER = 7
# Kinds of fragment.
_WHOLE = 1
_LAST = 4


def records(path: Path) -> Iterator[Any]:
    """The file is a LevelDB log: blocks of fragments, each with a checksum, a length and a kind. Damage ends it."""
    from wandb.proto.wandb_internal_pb2 import Record

    raw = path.read_bytes()
    at = _HEADER
    payload = b""
    while at + _HEADER <= len(raw):
        room = _BLOCK - at % _BLOCK
        if room < _HEADER:
            at += room
            continue
        checksum, length, kind = struct.unpack_from("<IHB", raw, at)
        fragment = raw[at + _HEADER : at + _HEADER + length]
        if zlib.crc32(bytes([kind]) + fragment) != checksum:
            return
        payload += fragment
        at += _HEADER + length
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(payload)
            payload = b""


@dataclass(frozen=True)
class LocalRun:
    folder: Path
    job_type: str
    project: str
    entity: str
    fit: tuple[str, str] | None  # its pair and run id
    is_whole: bool  # it ended well, and the files that its tables point to are on this machine

    @property
    def is_online(self) -> bool:
        return not self.folder.name.startswith("offline-")

    @property
    def is_uploaded(self) -> bool:
        return self.is_online or any(self.folder.glob("*.synced"))

    @classmethod
    def read(cls, path: Path) -> "LocalRun | None":
        found = list(records(path))
        run = next((record.run for record in found if record.HasField("run")), None)
        if run is None:
            return None
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        fit = (config["pair"], config["run_id"]) if run.job_type == "fit" else None
        ended = any(record.HasField("exit") and record.exit.exit_code == 0 for record in found)
        staged = [entry.local_path for record in found for entry in record.artifact.manifest.contents]
        is_whole = ended and all(Path(name).exists() for name in staged if name)
        return cls(path.parent, run.job_type, run.project, run.entity, fit, is_whole)


def local_runs(study: Study) -> list[LocalRun]:
    """Oldest first."""
    paths = [path for path in study.folder.glob("wandb/*run-*/*.wandb") if not path.parent.is_symlink()]
    paths.sort(key=lambda path: path.parent.name.removeprefix("offline-"))
    return [run for run in map(LocalRun.read, paths) if run is not None]
