"""Wrote tests/formats/a50002a, run as `PYTHONPATH=UNPACKED/src python -m tests.released.store_a50002a`."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads import PlanRouter, Router, evaluate
from router_heads.features.encoders import huggingface, loading
from tests.features.tiny_models import save_model
from tests.plans.pools import pool_log
from tests.released.surface import output_of
from tests.support.logs import make_log, write_lines
from tests.support.servers import Server, lines_of
from tests.support.upstreams import Said, StandIn, prompt_of, until

IMPORTS = {
    "chats": "import chats.jsonl --pool --name chats --encoder ./model",
    "steps": "import chats.jsonl --name steps --small tiny --large big --encoder ./model",
    "names": "import names.csv --pool --name names",
    "cascade": "import cascade.csv --pool --name cascade --logprob-kind mean",
}
SMALL_HEAD = "logger=none optimizer.lr=0.03 trainer.max_epochs=8 head.branch_width=4 head.hidden_width=4"
STEPS = (
    f"train pair=chats objective=direct study=chats {SMALL_HEAD}",
    "search chats --study chats --within 5",
    "search names --study names --within 2",
    "search cascade --study cascade --within 2",
    f"train pair=steps objective=gain study=steps {SMALL_HEAD}",
    "evaluate study=steps logger=none baselines=[]",
    "export --study steps --out routers/steps",
    "distil chats --out encoder",
)
COLLECT = "collect prompts.csv --limit big=5 --prices prices.csv --max-tokens 20 --out collected.jsonl"
JUDGE = "grade collected.jsonl --prices prices.csv --out judged.jsonl"
ANSWERS = [("J. K. Rowling", "J. R. R. Tolkien"), ("−1/2", "1/2"), ("12", "The answer is 12."), ("12", "13")]


def _agent_steps(rng, topic):
    """Three requests of one run. The user's turn is longer than what the encoder reads."""
    messages = [{"role": "user", "content": " ".join([topic] * 30 + list(map(str, rng.integers(0, 200, 6))))}]
    for step in range(3):
        yield messages
        call = {"id": f"call{step}", "type": "function", "function": {"name": "add", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": " ".join(map(str, rng.integers(0, 200, 4)))}
        messages = [*messages, {"role": "assistant", "tool_calls": [call]}, result]


def _write_users_files():
    rng = np.random.default_rng(0)
    rows = []
    for run in range(60):
        topic = ("add", "riddle")[run % 2]
        for step, messages in enumerate(_agent_steps(rng, topic)):
            shared = {"id": f"{run}-{step}", "conversation_id": run, "messages": messages}
            rows.append(shared | {"model": "tiny", "correct": int(topic == "add"), "cost": 1})
            rows.append(shared | {"model": "big", "correct": int(rng.random() < 0.95), "cost": 10})
    write_lines(Path("chats.jsonl"), rows)
    pool_log("agreement", 300).drop(columns=["prompt", "category"]).round(3).to_csv("names.csv", index=False)
    cascade = pool_log("two stages", 300).drop(columns=["prompt", "category"])
    cascade.round(3).to_csv("cascade.csv", index=False)
    make_log(8)[["id", "prompt"]].assign(answer=4).to_csv("prompts.csv", index=False)
    Path("prices.csv").write_text("model,input,output\ntiny,1,2\nbig,10,20\njudge,5,5\n")
    save_model("text", "model")


def _says(model, body):
    if model == "judge":
        return Said("CORRECT")
    return Said("4", [-3.0] if "riddle" in prompt_of(body) else [-0.01])


def _store_logs():
    upstream = StandIn()
    upstream.says = _says
    collected = json.loads(output_of(*COLLECT.split(), *upstream.flags("tiny", "big"), "--json"))
    output_of("grade", "collected.jsonl", "--reference", "answer", "--out", "graded.jsonl")
    judged = json.loads(output_of(*JUDGE.split(), "--judge", f"judge={upstream.url}", "--json"))
    logging = ["--log", "served.jsonl", "--log-text", "--shadow", "1"]
    server = Server("routers/cascade", *upstream.flags("tiny", "big"), *logging)
    for prompt in make_log(12)["prompt"]:
        server.ask(prompt)
    until(lambda: sum(len(line["calls"]) for line in lines_of("served.jsonl")) == 24)
    version = server.health["router"]
    server.stop()
    upstream.close()
    return {"collect": COLLECT, "collected": collected, "judge": JUDGE, "judged": judged, "served_version": version}


def _decisions():
    rng = np.random.default_rng(1)
    chats = [messages for topic in ("add", "riddle") for messages in _agent_steps(rng, topic)]
    names = PlanRouter.load("routers/names")
    called = [names.run({"tiny": first, "mid": second}.get).called for first, second in ANSWERS]
    return {
        "chats": chats,
        "chat_models": PlanRouter.load("routers/chats").decide(text=chats).model.tolist(),
        "chat_scores": Router.load("routers/steps").decide(text=chats).score.tolist(),
        "answers": ANSWERS,
        "called": called,
        "vectors": loading.EncoderLoader().load("encoder", "text")(["add 1 and 2"]).tolist(),
    }


def _store():
    _write_users_files()
    splits = {name: json.loads(output_of(*line.split(), "--json"))["splits"] for name, line in IMPORTS.items()}
    for line in STEPS:
        output_of(*line.split())
    savings = {}
    for pool in ("chats", "names", "cascade"):
        savings[pool] = pd.json_normalize(evaluate(pool)["savings"])[["saving", "difference.value"]].to_numpy().tolist()
        output_of("export", "--study", pool, "--out", f"routers/{pool}")
    expected = {"imports": IMPORTS, "splits": splits, "savings": savings} | _decisions() | _store_logs()
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    for folder in list(Path("outputs").rglob("results")):
        shutil.rmtree(folder)  # they are large, and made again from the rest


if __name__ == "__main__":
    folder = Path(__file__).resolve().parents[1] / "formats" / "a50002a"
    folder.mkdir()
    # The vectors stay in the folder's cache, since another processor would round them otherwise.
    os.environ["ROUTER_HEADS_CACHE"] = "cache"
    # The encoder is recorded as "model", and not by its absolute path, so that the folder can be moved.
    loading.start_transformers = huggingface.start_transformers = lambda name: Path(name).name
    with contextlib.chdir(folder):
        _store()
