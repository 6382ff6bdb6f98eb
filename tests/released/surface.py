"""Describes the public interface of whichever router-heads is imported.

To pin a release, unpack its commit and run `PYTHONPATH=UNPACKED/src python -m tests.released.surface COMMIT`.
A pinned file is never edited afterwards.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import logging
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import router_heads
from router_heads.cli.main import main
from tests.support.logs import make_log

EXAMPLES = Path(__file__).parents[2] / "examples"
GROUPS = {
    "train": ("head", "optimizer", "trainer", "objective", "logger", "executor", "sweep"),
    "evaluate": ("logger",),
}
# In order: each command works on what the earlier ones wrote.
TOUR = (
    "import log.csv --name p --encoder hashing --confidence conf --large-cost 9 --calibration 0.3 --drop-bad-rows",
    "inspect p",
    "inspect items_linear_probe",
    "measure p",
    "ceiling --analyze p --deterministic",
    "ceiling --analyze matrix.json --trinity-per-query router.json",
    "train -m pair=p objective=four_ratio,gain seed=0,1 optimizer.lr=0.003,0.01 logger=none trainer.max_epochs=2",
    "train pair=p objective=error seed=0 logger=none trainer.max_epochs=2",
    "evaluate logger=none baselines=[category]",
    "summarize outputs/default/results/runs.csv --baselines outputs/default/results/pairs.csv",
    "score --validation scores.csv --test scores.csv",
    "export --out router --guarantee-calls 0.3",
    "route router log.csv",
    "dashboard --dry-run",
)


def output_of(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            main(arguments)
        except SystemExit as stop:
            if stop.code:
                raise AssertionError(f"{arguments} ended with status {stop.code}") from None
        finally:
            logging.getLogger("router_heads").handlers.clear()
            logging.getLogger("router_heads").propagate = True
    return output.getvalue()


def key_paths(value, prefix=""):
    """`a.b` for a key of a nested object, and `a[].b` for a key of the objects in a list."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            paths.add(f"{prefix}{key}")
            paths |= key_paths(item, f"{prefix}{key}.")
    elif isinstance(value, list):
        for item in value:
            paths |= key_paths(item, f"{prefix.removesuffix('.')}[].")
    return paths


def arguments_of(function):
    arguments = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        argument = {"name": parameter.name, "positional": parameter.kind != parameter.KEYWORD_ONLY}
        if inspect.isfunction(parameter.default):
            argument["default"] = "a function"
        elif parameter.default is not parameter.empty:
            argument["default"] = repr(parameter.default)
        arguments.append(argument)
    return arguments


def _own_members(kind):
    """Those that the package defines, and not those of Lightning or torchmetrics."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("router_heads"):
            names |= {name for name in vars(base) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return names


# Members that no page of the manual names, and so are no promise.
_INTERNAL = {"key", "of", "results", "changes", "sections", "objective_settings", "map", "choose"}
_INTERNAL |= {"hints", "require_rows", "call_cap", "certified"}


def python_names():
    """Each public name and member, with its arguments if it is a function or a class."""
    names = {}
    for name in router_heads.__all__:
        found = getattr(router_heads, name)
        is_error = isinstance(found, type) and issubclass(found, Exception)
        names[name] = None if is_error else arguments_of(found)
        if isinstance(found, type):
            for member in sorted(_own_members(found) - _INTERNAL):
                value = getattr(found, member, None)
                has_arguments = inspect.isroutine(value) and not dataclasses.is_dataclass(found)
                names[f"{name}.{member}"] = arguments_of(value) if has_arguments else None
    return names


def flags_of(command):
    """Each flag, with a mark for each value that it takes: `--id V`, `--fractions V V V`, `--models V [V ...]`."""
    options = output_of(command, "--help").partition("\n\n")[2]
    flags = set()
    for line in re.findall(r"^  (-\S.*?)(?:  .*)?$", options, re.MULTILINE):
        for spelling in re.split(r", (?=-)", line):
            flag, *values = spelling.split()
            marks = [
                value if value == "...]" else "[V" if value.count("[") > value.count("]") else "V" for value in values
            ]
            flags.add(" ".join([flag, *marks]))
    return flags


def config_keys(command, override):
    return key_paths(yaml.safe_load(output_of(command, *override.split(), "--cfg", "job")))


def _write_inputs():
    log = make_log(400)
    log.assign(small=log["small"].astype(object).mask(log.index == 5)).to_csv("log.csv", index=False)
    scores = {"score": log["conf"], "small_correct": log["small"], "large_correct": log["large"]}
    pd.DataFrame(scores).to_csv("scores.csv", index=False)
    matrix = json.loads((EXAMPLES / "simulated_matrix.json").read_text())
    Path("matrix.json").write_text(json.dumps(matrix))
    Path("router.json").write_text(json.dumps({task["id"]: 1 for task in matrix["tasks"]}))


def _attributes(value):
    return {name for name in dir(value) if not name.startswith("_")} - set(dir(())) - {"add", "of"}


def _returned_objects():
    router = router_heads.Router.load("router")
    inputs = {"text": "Add 1 and 2", "confidence": 0.5}
    cascade = router_heads.Cascade(router, str, str, lambda query, small_answer: inputs)
    result = router_heads.train([router_heads.Fit("absent")], progress=False)
    returned = {
        "Router.load": router,
        "Router.decide": router.decide(**inputs),
        "Router.drift": router.drift(),
        "Cascade": cascade("query"),
        "train": result,
        "train, a failure": result.failures[0],
        "TrainingRows": router_heads.TrainingRows(np.zeros((1, 4))),
    }
    return {name: _attributes(value) for name, value in returned.items()}


def results():
    """The keys of each command's `--json`, of the files in `results/` and of returned objects. It writes files."""
    _write_inputs()
    found = {}
    for line in TOUR:
        arguments = line.split()
        if arguments[0] in GROUPS:
            output_of(*arguments)
        else:
            found[line] = key_paths(json.loads(output_of(*arguments, "--json")))
    folder = Path("outputs/default/results")
    found["summary.json"] = key_paths(json.loads((folder / "summary.json").read_text()))
    found["results/"] = {path.name for path in folder.iterdir()}
    for path in sorted(folder.glob("*.csv")):
        found[path.name] = set(pd.read_csv(path).columns)
    return found | _returned_objects()


def _options(root, group):
    folder = root / "sweeps" if group == "sweep" else root / "conf" / group
    return [path.stem for path in sorted(folder.glob("*.yaml")) if path.stem != "wandb_sweep"]


def describe():
    root = Path(router_heads.__file__).parents[2]
    commands = re.findall(r"^    (\w+)", output_of("--help"), re.MULTILINE)
    configs = {}
    for command, groups in GROUPS.items():
        for override in (f"{group}={option}" for group in groups for option in _options(root, group)):
            configs[f"{command} {override}"] = config_keys(command, override)
    objectives = "".join(path.read_text() for path in root.glob("conf/objective/*.yaml"))
    return {
        "python": python_names(),
        "flags": {command: flags_of(command) for command in commands if command not in GROUPS},
        "configs": configs,
        "class_paths": set(re.findall(r"_target_: (\S+)", objectives)),
        "results": results(),
    }


if __name__ == "__main__":
    pinned = Path(__file__).resolve().with_name(f"{sys.argv[1]}.json")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pinned.write_text(json.dumps(describe(), indent=1, default=sorted) + "\n")
