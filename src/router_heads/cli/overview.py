"""The commands in the order of their use, each with what it does and an example."""

from typing import NamedTuple


class Entry(NamedTuple):
    summary: str
    example: str  # what follows the command's name


SECTIONS = {
    "From prompts or logs to a served plan": {
        "collect": Entry("ask models for their answers to your prompts", "p.csv --config models.yaml --out log.jsonl"),
        "grade": Entry("add outcomes to a log of answers", "log.jsonl --reference answer --out graded.jsonl"),
        "auto": Entry("find, test and export the cheapest plan", "graded.jsonl --name shop --out router"),
        "route": Entry("decide which model answers each input of a file", "router graded.jsonl"),
        "serve": Entry("serve an exported router behind the OpenAI API", "router --config models.yaml"),
    },
    "Step by step, and for studies": {
        "import": Entry("make a pair or a pool from the models' logs", "log.csv --name demo --small A --large B"),
        "inspect": Entry("check a pair or pool, and show what it holds", "demo"),
        "ceiling": Entry("tell whether any router could beat the best single model", "--analyze demo"),
        "train": Entry("fit router heads; takes Hydra overrides, and -m sweeps", "sweep=recommended pair=demo"),
        "search": Entry("choose a pool's plans, without opening test", "shop --within 2"),
        "compare": Entry("set the variants of studies side by side", "default"),
        "evaluate": Entry("select on validation, then test and report; takes Hydra overrides", "study=default"),
        "export": Entry("write a deployable router", "--out router --max-calls 0.3"),
    },
    "Tools": {
        "examples": Entry("write out the example logs that the manual uses", "examples"),
        "distil": Entry("make a small, fast encoder from a large one", "demo --out encoder"),
        "measure": Entry("time a pair's head and encoders, and count their operations", "demo"),
        "dashboard": Entry("upload a study's runs to W&B, and save a workspace", "--study default"),
        "score": Entry("apply the protocol to your own scores", "--validation val.csv --test test.csv"),
        "summarize": Entry("aggregate a table of fits and select an objective", "runs.csv"),
    },
}
ENTRIES = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


def example(name: str) -> str:
    return f"router-heads {name} {ENTRIES[name].example}"


def overview() -> str:
    lines = []
    for title, section in SECTIONS.items():
        lines += ["", f"{title}:"]
        for name, entry in section.items():
            lines += [f"  {name:<11}{entry.summary}", f"    $ {example(name)}"]
    return "\n".join([*lines, "", "router-heads COMMAND --help lists a command's flags."]).strip()
