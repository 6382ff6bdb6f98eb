"""Reads W&B's offline runs back."""

import json
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def _records(raw):
    """The file is a LevelDB log: blocks of fragments, each with a checksum, a length and a type."""
    at, payload = HEADER, b""
    while at + HEADER <= len(raw):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", raw, at)
        payload += raw[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):  # whole, or the last fragment
            yield Record.FromString(payload)
            payload = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(study="outputs/default"):
    runs = []
    for path in sorted(Path(study).glob("wandb/offline-run-*/*.wandb")):
        records = list(_records(path.read_bytes()))
        run = next(record.run for record in records if record.HasField("run"))
        history = [_values(record.history.item) for record in records if record.HasField("history")]
        summary = _values(item for record in records for item in record.summary.update)
        found = {"group": run.run_group, "job_type": run.job_type, "config": _values(run.config.update)}
        runs.append(found | {"history": history, "summary": summary, "files": path.parent / "files"})
    return runs
