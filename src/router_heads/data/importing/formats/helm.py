"""HELM: a folder for each model and scenario. One file has each instance's metrics, and another its texts."""

import re
from collections.abc import Iterator
from typing import Any

from router_heads.data.importing.formats.lm_eval import add_metrics, number_metric
from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import at_path
from router_heads.data.importing.tables.files import Reading, UserFile
from router_heads.data.importing.tables.records import table_of
from router_heads.errors import InputError

FORMAT = "HELM"
_STATS = "per_instance_stats.json"
_STATE = "scenario_state.json"
_TOKENS = {"input_tokens": "num_prompt_tokens", "output_tokens": "num_output_tokens"}
_MODEL_IN_A_NAME = re.compile(r"[,:]?model(_deployment)?=[^,]*")


def is_beside(file: UserFile) -> bool:
    """Tell whether a file only accompanies HELM's file of metrics in the same folder."""
    return file.path.name != _STATS and file.path.with_name(_STATS).is_file()


def _texts(state: dict[str, Any]) -> dict[tuple[str, int], dict[str, Any]]:
    """Return the prompt and the answer of each instance and trial. Options that are scored apart give no answer."""
    texts = {}
    for request in state["request_states"]:
        instance = request["instance"]
        answer = at_path(request, ["result", "completions", "0", "text"])
        if not instance.get("perturbation"):
            fields = {"prompt": instance["input"]["text"]}
            fields |= {"response": answer} if request.get("reference_index") is None else {}
            texts[instance["id"], request["train_trial_index"]] = fields
    return texts


def _records(file: UserFile, state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield one row for each instance and trial, with its texts and the metrics of all of the file's entries for it."""
    rows = _texts(state)
    is_perturbed = file.table.texts_or_blank("perturbation.name") != ""
    entries = file.table.records(["instance_id", "train_trial_index", "stats"])
    for entry, is_left_out in zip(entries, is_perturbed, strict=True):
        if not is_left_out:
            stats = [stat for stat in entry["stats"] if not stat["name"].get("perturbation")]
            rows[entry["instance_id"], entry["train_trial_index"]] |= {
                stat["name"]["name"]: stat.get("mean") for stat in stats
            }
    return ({"instance_id": instance_id, **fields} for (instance_id, _), fields in rows.items())


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read HELM's file of metrics together with the file of texts beside it, or return None for another format."""
    if file.path.name != _STATS:
        return None
    state_path = file.path.with_name(_STATE)
    state = UserFile(state_path, Reading()).document if state_path.is_file() else None
    if state is None:
        raise InputError(
            f"{file.name} belongs to a HELM run, whose texts are in {_STATE}. Keep both files in one folder."
        )
    table = table_of(_records(file, state), file.name)
    log = Log(file.path, table, FORMAT, "instance_id", ["prompt"])
    log.model = state["adapter_spec"]["model"]
    log.task = _MODEL_IN_A_NAME.sub("", file.path.resolve().parent.name)
    log.ids_restart = True
    log.task_is_category = True
    log.details = {role: name for role, name in _TOKENS.items() if table.find(name)}
    add_metrics(log, number_metric, settings)
    return average_repeats(log, ["instance_id"])
