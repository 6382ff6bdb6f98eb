"""Reads W&B's offline runs back."""

import json
from pathlib import Path

from router_heads.training.runs.tracking import records as read_records


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(study="outputs/default"):
    runs = []
    for path in sorted(Path(study).glob("wandb/offline-run-*/*.wandb")):
        records = list(read_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        history = [_values(record.history.item) for record in records if record.HasField("history")]
        summary = _values(item for record in records for item in record.summary.update)
        found = {"group": run.run_group, "job_type": run.job_type, "config": _values(run.config.update)}
        found |= {"id": run.run_id, "project": run.project, "entity": run.entity}
        runs.append(found | {"history": history, "summary": summary, "files": path.parent / "files"})
    return runs
