"""The commands that call models: `collect` and `grade`."""

import argparse
import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from router_heads.cli.commands import add_command, add_config_flags, add_upstream_flags, print_result
from router_heads.errors import InputError
from router_heads.features.logprobs import KINDS

if TYPE_CHECKING:
    from router_heads.traffic.collecting.caller import CallSettings
    from router_heads.workflows.judging import JudgeSettings

_Value = TypeVar("_Value")


def by_name(words: Sequence[str], flag: str, read: Callable[[str], _Value]) -> dict[str, _Value]:
    """Read words such as `big=4` into values by name. `flag` is as the help shows it, such as `--limit MODEL=N`."""
    values: dict[str, _Value] = {}
    for word in words:
        name, has_equals, value = word.partition("=")
        if name in values:
            raise InputError(f"{flag} names {name!r} twice.")
        if name and has_equals:
            with suppress(ValueError):
                values[name] = read(value)
        if name not in values:
            raise InputError(f"Write it as {flag}; got {word!r}.")
    return values


def _json_or_text(text: str) -> Any:
    """Return the value that `text` spells in JSON, or the text itself if it is not JSON."""
    with suppress(ValueError):
        return json.loads(text)
    return text


def _call_settings(options: argparse.Namespace) -> "CallSettings":
    """Check the flags for calls that `collect` and `grade` share, and return them as `CallSettings`."""
    from router_heads.traffic.collecting.caller import CallSettings
    from router_heads.wire import chat

    if options.max_tokens is not None and options.max_tokens < 1:
        raise InputError(f"--max-tokens must be 1 or more; got {options.max_tokens}.")
    if options.temperature is not None and not 0 <= options.temperature < 100:
        raise InputError(f"--temperature takes a number such as 0 or 0.7; got {options.temperature}.")
    parameters = chat.sampling_fields(temperature=options.temperature, limit=options.max_tokens)
    parameters |= by_name(options.set, "--set KEY=VALUE", _json_or_text)
    rates = by_name(options.rate, "--rate MODEL=N", float)
    return CallSettings(parameters, options.max_cost, options.concurrency, rates, options.retries, options.dry_run)


def _add_call_flags(group: Any) -> None:
    """Add the flags that say how `collect` and `grade` call models, and how much they may spend."""
    many_values = {"action": "extend", "nargs": "+", "default": []}
    group.add_argument(
        "--dry-run", action="store_true", help="estimate the number of calls and their cost, without making any"
    )
    group.add_argument("--prices", type=Path, metavar="FILE", help="a price list, as in import")
    group.add_argument(
        "--max-cost",
        type=float,
        metavar="AMOUNT",
        help="the most to spend, earlier runs included; give it each time, since a run without it has no cap",
    )
    group.add_argument("--max-tokens", type=int, metavar="N", help="the most tokens that an answer may have")
    group.add_argument("--temperature", type=float, metavar="T", help="the sampling temperature to send")
    group.add_argument(
        "--set", **many_values, metavar="KEY=VALUE", help="add a field to each request, such as top_p=0.9"
    )
    group.add_argument(
        "--concurrency", type=int, default=8, metavar="N", help="the most calls to have open at once (default: 8)"
    )
    group.add_argument(
        "--rate", **many_values, metavar="MODEL=N", help="the most requests a minute to send to this model"
    )
    group.add_argument(
        "--retries",
        type=int,
        default=4,
        metavar="N",
        help="how often to retry a call after a temporary failure (default: 4)",
    )


def _add_file_flags(group: Any) -> None:
    """Add the flags that say how `collect` and `grade` read their file."""
    group.add_argument(
        "--text", action="append", default=[], metavar="COLUMN", help="the column with the prompt or chat, as in import"
    )
    group.add_argument("--sheet", metavar="NAME", help="which sheet of a workbook to read")
    group.add_argument(
        "--encoding", metavar="NAME", help="the file's text encoding, such as cp1251 (default: detected)"
    )


def _limits(words: Sequence[str], models: Iterable[str]) -> dict[str, int | None]:
    """Return each model's `--limit`, with None for `all`. A bare number applies to every model that is not named."""

    def read(text: str) -> int | None:
        return None if text == "all" else int(text)

    shared = [word for word in words if word.isdecimal() or word == "all"]
    if len(shared) > 1:
        raise InputError(f"--limit takes one number for all models; got {' and '.join(shared)}.")
    named = by_name([word for word in words if word not in shared], "--limit MODEL=N", read)
    return {model: read(word) for word in shared for model in models} | named


def _collect(options: argparse.Namespace) -> None:
    """Run `collect`, and print its totals or, for a dry run, its estimate."""
    from router_heads.reports.traffic_text import collected_parts, estimate_parts
    from router_heads.traffic.collecting.pricing import with_prices
    from router_heads.traffic.collecting.prompts import FileSettings
    from router_heads.traffic.collecting.results import CollectDryRun
    from router_heads.traffic.upstreams.config import read_upstreams
    from router_heads.workflows.collecting import CollectSettings, collect

    upstreams = read_upstreams(
        options.upstream, options.config, timeout=options.timeout, logprob_kind=options.logprob_kind
    )
    file = FileSettings(**{field.name: getattr(options, field.name) for field in fields(FileSettings)})
    limits = _limits(options.limit, upstreams)
    betas = options.anthropic_beta
    settings = CollectSettings(limits, options.samples, options.seed, options.system, options.prices, file, betas)
    upstreams = with_prices(upstreams, options.prices)
    result = collect(options.prompts, options.out, upstreams, settings, _call_settings(options))
    if isinstance(result, CollectDryRun):
        print_result(options, result, lambda: estimate_parts(result))
    else:
        print_result(options, result, lambda: collected_parts(result))


def _add_collect(commands: Any) -> None:
    collect = add_command(commands, "collect", _collect)
    collect.add_argument(
        "prompts",
        type=Path,
        metavar="PROMPTS",
        help="the prompts: a table, a .txt file with one per line, or a log of LiteLLM, OpenTelemetry, Langfuse or "
        "serve",
    )
    collect.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="LOG",
        help="the .jsonl file for the answers; repeating the command adds to it",
    )
    models = collect.add_argument_group("models")
    add_upstream_flags(models)
    models.add_argument(
        "--limit",
        action="extend",
        nargs="+",
        default=[],
        metavar="[MODEL=]N",
        help="ask every model, or just MODEL, at most N random prompts, keeping conversations whole; N may be all",
    )
    models.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the random seed for the prompts that --limit draws (default: 0)",
    )
    models.add_argument(
        "--samples", type=int, default=1, metavar="K", help="how many answers to collect for each prompt (default: 1)"
    )
    models.add_argument("--system", metavar="TEXT", help="a system prompt to send with the prompts")
    models.add_argument(
        "--logprob-kind", choices=KINDS, default="mean", help="which kind of log-probability to log (default: mean)"
    )
    models.add_argument(
        "--protocol",
        choices=("chat", "responses", "messages"),
        help="the API to use for plain prompts, and for rows that do not show theirs (default: each upstream's first)",
    )
    models.add_argument(
        "--anthropic-beta",
        action="append",
        default=[],
        metavar="NAME",
        help="send this name in the anthropic-beta header, which logs do not record",
    )
    _add_call_flags(collect.add_argument_group("calls"))
    file = collect.add_argument_group("reading the prompts")
    _add_file_flags(file)
    file.add_argument("--id", metavar="COLUMN", help="the column that identifies each prompt")
    file.add_argument(
        "--session",
        metavar="COLUMN",
        help="the column that names each row's conversation (default: found as in import)",
    )
    file.add_argument("--logged-model", metavar="MODEL", help="take only this model's requests from a gateway's log")
    file.add_argument(
        "--allow-provider-tools",
        action="store_true",
        help="also send the rows for which the provider runs tools, such as search, code or MCP",
    )
    file.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMN",
        help="do not send this column to the models, whatever its name",
    )
    file.add_argument(
        "--image",
        action="append",
        default=[],
        metavar="COLUMN",
        help="the column with the images (default: image or image_path)",
    )
    file.add_argument(
        "--image-root",
        type=Path,
        metavar="DIR",
        help="the folder that image paths are relative to (default: the folder of PROMPTS)",
    )


def _rubric_text(rubric: str | None) -> str | None:
    """Return the text of `--rubric`, which may name a file that holds it. A single word is always a file's name."""
    from router_heads.data.importing.tables.text import read_text

    is_one_word = rubric is not None and len(rubric.split()) == 1
    is_a_file = rubric is not None and os.path.isfile(rubric)
    return read_text(Path(rubric)) if rubric and (is_one_word or is_a_file) else rubric


def _count_or_all(text: str) -> int | str:
    return text if text == "all" else int(text)


def _judge_settings(options: argparse.Namespace) -> "JudgeSettings | None":
    """Return the judge's settings, or None without `--judge`, in which case the judge's other flags are refused."""
    from router_heads.traffic.collecting.pricing import with_prices
    from router_heads.traffic.upstreams.config import read_upstreams
    from router_heads.workflows.judging import JudgeSettings

    flags = {field.name: getattr(options, field.name) for field in fields(JudgeSettings)}
    if not options.judge:
        passed_flags = [name for name, value in flags.items() if value is not None and value is not False]
        if passed_flags:
            raise InputError(
                f"--{passed_flags[0].replace('_', '-')} only applies to a judge. Add --judge, or leave it out."
            )
        return None
    name, has_url, _ = options.judge.partition("=")
    if not (has_url or options.config):
        raise InputError("--judge takes MODEL=BASE_URL, or a name in --config.")
    upstreams = read_upstreams([options.judge] if has_url else [], options.config, timeout=options.timeout, only=name)
    flags |= {"judge": with_prices(upstreams, options.prices)[name], "rubric": _rubric_text(options.rubric)}
    flags["scale"] = options.scale and tuple(options.scale)
    return JudgeSettings(**flags)


def _grade(options: argparse.Namespace) -> None:
    """Run `grade`, and print its totals or, for a dry run, its estimate."""
    from router_heads.data.importing.settings import ImportSettings
    from router_heads.reports.traffic_text import estimate_parts, graded_parts
    from router_heads.traffic.grading.results import GradeDryRun
    from router_heads.workflows.grading import GradeSettings, grade

    judge = _judge_settings(options)
    how = GradeSettings(options.reference, options.rule, options.function, judge, options.only_differing)
    names = ("answer", "text", "inputs", "trust_ids", "sheet", "encoding")
    reading = ImportSettings(pool=True, **{name: vars(options)[name] for name in names})
    result = grade(options.log, options.out, reading, how, _call_settings(options))
    if isinstance(result, GradeDryRun):
        print_result(options, result, lambda: estimate_parts(result))
    else:
        print_result(options, result, lambda: graded_parts(result))


def _add_grade(commands: Any) -> None:
    grade = add_command(commands, "grade", _grade)
    grade.add_argument(
        "log",
        type=Path,
        metavar="LOG",
        help="the answers to grade: a log of collect or serve, an OpenAI batch's output, or any table",
    )
    grade.add_argument(
        "--out", type=Path, required=True, metavar="LOG", help="the .jsonl or .csv file for the graded log"
    )
    how = grade.add_argument_group("how to grade")
    how.add_argument(
        "--reference",
        metavar="COLUMN",
        help="the column with the right answer, or a list of right answers; a judge sees it too",
    )
    how.add_argument(
        "--rule",
        choices=("exact", "choice", "numeric", "contains"),
        help="how to compare an answer with --reference (default: chosen from the reference)",
    )
    how.add_argument(
        "--function",
        metavar="module:name",
        help="grade with your Python function, which takes a row as a dict and returns 0 to 1, or None",
    )
    how.add_argument(
        "--only-differing",
        choices=("text", "result"),
        help="for an audit: grade only the inputs on which the models' answers differ, in their text or in their "
        "stated result",
    )
    judge = grade.add_argument_group("a judge")
    add_config_flags(judge)
    judge.add_argument(
        "--judge",
        metavar="MODEL=BASE_URL",
        help="grade with this language model, given with its URL or by its name in --config",
    )
    judge.add_argument(
        "--against",
        metavar="MODEL",
        help="ask the judge whether each answer is worse than this model's, as good or better",
    )
    judge.add_argument(
        "--both-orders",
        action="store_true",
        help="show the judge the two answers in both orders, which doubles the calls",
    )
    judge.add_argument(
        "--criterion", metavar="TEXT", help="a sentence that tells the judge when an answer is correct, or better"
    )
    judge.add_argument(
        "--rubric",
        metavar="TEXT",
        help="have the judge score each answer by this rubric: a text or file that says what each score means",
    )
    judge.add_argument(
        "--scale",
        type=int,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the worst and the best score of --rubric (default: 1 5)",
    )
    judge.add_argument("--reasons", action="store_true", help="have the judge give reasons before its verdict")
    judge.add_argument(
        "--check", action="store_true", help="test the judge on control answers first; --against and --rubric always do"
    )
    judge.add_argument(
        "--own-grades",
        metavar="COLUMN",
        help="the column with your own grades of some answers, to compare with the judge's",
    )
    judge.add_argument(
        "--limit",
        type=_count_or_all,
        metavar="N",
        help="judge at most N random inputs, or all; later runs keep this limit",
    )
    _add_call_flags(judge)
    file = grade.add_argument_group("reading the log")
    _add_file_flags(file)
    file.add_argument(
        "--answer", metavar="COLUMN", help="the column with the model's answer (default: response, and the like)"
    )
    file.add_argument(
        "--inputs", type=Path, metavar="FILE", help="a table with more columns, joined on the id or the prompt"
    )
    file.add_argument("--trust-ids", action="store_true", help="join --inputs on the id even if the prompts differ")


def register(commands: Any) -> None:
    """Add the commands `collect` and `grade`."""
    _add_collect(commands)
    _add_grade(commands)
