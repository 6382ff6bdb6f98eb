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
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import yaml

import router_heads
from router_heads.cli.main import main
from tests.plans.pools import pool_log
from tests.support.logs import make_log
from tests.support.servers import Server, chat, lines_of
from tests.support.upstreams import Said, StandIn, prompt_of, until

EXAMPLES = Path(__file__).parents[2] / "examples"
GROUPS = {
    "train": ("head", "optimizer", "scheduler", "callbacks", "trainer", "objective", "logger", "executor", "sweep"),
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
POOL_TOUR = (
    "import pool.csv --pool --name shop --encoder hashing --logprob-kind mean --calibration 0.2",
    "inspect shop",
    "auto pool.csv --name shop --encoder hashing --logprob-kind mean --calibration 0.2 --volume 1000 --out plans",
    "search shop --study shop",
    "export --study shop --out guaranteed --guarantee-calls 0.9",
    "route plans pool.csv",
)
TRAFFIC_TOUR = (
    "collect prompts.csv --config upstreams.yaml --limit big=4 --max-tokens 9 --out collected.jsonl --dry-run",
    "collect prompts.csv --config upstreams.yaml --limit big=4 --max-tokens 9 --out collected.jsonl",
    "grade collected.jsonl --reference answer --out graded.jsonl",
    "grade collected.jsonl --judge big --config upstreams.yaml --out judged.jsonl --dry-run",
    "grade collected.jsonl --judge big --config upstreams.yaml --out judged.jsonl",
)
# Together they have every key of an upstream's config. `spare` is never called.
UPSTREAMS = """upstreams:
  tiny: {{url: "{url}", model: tiny-1, timeout: 30, logprob_kind: mean, price: {{input: 1, output: 2, call: 0}}}}
  big: {{url: "{url}", stream_usage: true, price: {{input: 10, output: 20}}}}
"""
SPARE_UPSTREAM = """
  spare: {{url: "{url}", proxy: "{url}", key_env: SPARE_KEY, self_check: {{prompt: Right, token: "Y"}}}}
"""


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
_INTERNAL |= {"hints", "require_rows", "call_cap", "certified", "walk", "replay", "branches", "tolerances"}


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
                has_arguments = inspect.isroutine(value) and callable(value) and not dataclasses.is_dataclass(found)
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


def _printed_keys(tour):
    """Run the commands in order, and return the keys that each prints with `--json`."""
    keys = {}
    for line in tour:
        arguments = line.split()
        if arguments[0] in GROUPS:
            output_of(*arguments)
        else:
            keys[line] = key_paths(json.loads(output_of(*arguments, "--json")))
    return keys


def _pair_results():
    _write_inputs()
    found = _printed_keys(TOUR)
    folder = Path("outputs/default/results")
    found["summary.json"] = key_paths(json.loads((folder / "summary.json").read_text()))
    found["results/"] = {path.name for path in folder.iterdir()}
    for path in sorted(folder.glob("*.csv")):
        found[path.name] = set(pd.read_csv(path).columns)
    return found | _returned_objects()


def _pool_results():
    pool_log("two stages", rows=400).to_csv("pool.csv", index=False)
    keys = _printed_keys(POOL_TOUR)
    folder = Path("outputs/shop/pools/shop/results")
    router = router_heads.PlanRouter.load("plans")
    inputs = {"text": "Add 1 and 2", "category": "sums"}
    return keys | {
        "a pool's summary.json": key_paths(json.loads((folder / "summary.json").read_text())),
        "a pool's results/": {path.name for path in folder.iterdir()},
        "savings.csv": set(pd.read_csv(folder / "savings.csv").columns),
        "PlanRouter.card": key_paths(router.card),
        "PlanRouter.decide": _attributes(router.decide(**inputs)),
        "PlanRouter.run": _attributes(router.run(lambda model: {"logprob": -0.1}, **inputs)),
    }


def _says(model, body):
    if "CORRECT" in json.dumps(body):
        return Said("CORRECT")
    return Said("4", [-3.0] if "hard" in prompt_of(body) else [-0.01])


def _routes_that_answer(server):
    request = {"model": "router", "messages": chat("easy")}
    replies = [server.http.post(path, json=request) for path in ("/v1/chat/completions", "/v1/decide")]
    replies += [server.http.get(path) for path in ("/v1/models", "/v1/models/router", "/health", "/metrics")]
    return {f"{reply.request.method} {reply.url.path}" for reply in replies if reply.status_code == 200}


def _server_results(upstream):
    """It serves the cascade that `_pool_results` exported."""
    Path("served.yaml").write_text((UPSTREAMS + SPARE_UPSTREAM).format(url=upstream.url))
    with mock.patch.dict(os.environ, SPARE_KEY="unused"):
        server = Server("plans", "--config", "served.yaml", "--log", "served.jsonl", "--log-text")
    try:
        routes = _routes_that_answer(server)
        asked = {"x-router-category": "sums", "x-router-within": "2"}
        replies = [server.ask("easy", extra_headers=asked), server.ask("hard"), server.ask("easy", "big")]
        upstream.faults["tiny-1"] = 500
        replies.append(server.ask("easy"))
        until(lambda: len(lines_of("served.jsonl")) == 5)
        return {
            "serve, routes": routes,
            "serve, reply headers": {name for headers, _ in replies for name in headers if name.startswith("x-router")},
            "serve, decisions": {headers["x-router-decision"] for headers, _ in replies},
            "serve, /v1/decide": key_paths(server.http.post("/v1/decide", json={"messages": chat("easy")}).json()),
            "serve, /v1/models": key_paths(server.http.get("/v1/models").json()),
            "serve, an error": key_paths(server.http.post("/v1/chat/completions", json={}).json()),
            "serve, /health": key_paths(server.health),
            "serve, /metrics": set(re.findall(r"^# TYPE (router_\w+ \w+)", server.http.get("/metrics").text, re.M)),
            "served.jsonl": key_paths(lines_of("served.jsonl")),
        }
    finally:
        server.stop()


def _traffic_results():
    upstream = StandIn()
    upstream.says = _says
    try:
        Path("upstreams.yaml").write_text(UPSTREAMS.format(url=upstream.url))
        pd.DataFrame({"prompt": [f"Sum {row}" for row in range(6)], "answer": 4}).to_csv("prompts.csv", index=False)
        keys = _printed_keys(TRAFFIC_TOUR)
        logs = {name: key_paths(lines_of(name)) for name in ("collected.jsonl", "graded.jsonl", "judged.jsonl")}
        return keys | logs | _server_results(upstream)
    finally:
        upstream.close()


def results():
    """The keys of what the commands print and write, of returned objects, and of the server's replies.

    It writes files into the working directory.
    """
    return _pair_results() | _pool_results() | _traffic_results()


def _options(root, group):
    folder = root / "sweeps" if group == "sweep" else root / "conf" / group
    return [path.stem for path in sorted(folder.glob("*.yaml")) if path.stem != "wandb_sweep"]


def describe():
    root = Path(router_heads.__file__).parents[2]
    commands = re.findall(r"\$ router-heads (\w+)", output_of("--help"))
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
