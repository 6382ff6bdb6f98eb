"""The commands that find the cheapest way to use the models, export it and run it on a file."""

import argparse
import logging
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from router_heads.cli.commands import add_command, add_proven_flag, add_study_flags, print_result
from router_heads.cli.data_commands import add_import_flags, import_settings
from router_heads.errors import InputError

if TYPE_CHECKING:
    from router_heads.plans.settings import SearchSettings

# The flags of `import` that apply only to pairs, and that the help of `auto` leaves out.
_FOR_PAIRS = ("small", "large", "metric", "confidence", "probabilities", "hidden", "small-cost", "large-cost")
# The metavar and the help of the flags of `export` that set a rule or a guarantee.
_RULES = {
    "max_calls": (
        "SHARE",
        "use the best policy that sends at most this share of validation to the large model, such as 0.2",
    ),
    "max_cost": ("COST", "use the best policy with at most this cost per input"),
    "min_quality": ("METRIC", "use the cheapest policy that reaches this accuracy or macro-F1 on validation"),
    "price": ("PRICE", "use the best policy, given that a call to the large model costs this share of a right answer"),
}
_GUARANTEES = {
    "calls": ("B", "at most a share B of the inputs go to the large model"),
    "accuracy": ("EPSILON", "the accuracy is at most EPSILON below the large model's; 0.01 is one point"),
    "harm": ("H", "calls that make the answer worse are at most a share H of all inputs"),
}
# The flags that `route` shares with `import`.
_COLUMNS = {
    "text": "the prompt or chat",
    "image": "the image",
    "category": "the category",
    "confidence": "the small model's highest probability",
    "probabilities": "the small model's class probabilities",
    "hidden": "the small model's hidden features",
    "features": "ready-made features",
    "answer": "a model's answer",
    "logprob": "an answer's log-probability",
}
_LOG_FLAGS = {
    "id": ("COLUMN", "the column that identifies an input and joins the files"),
    "model_column": ("COLUMN", "the column that names each row's model"),
    "inputs": ("FILE", "a separate table of inputs, joined on the id"),
    "prices": ("FILE", "a price list, as in import"),
    "sheet": ("NAME", "which sheet of a workbook to read"),
    "session": ("COLUMN", "the column that names each row's conversation"),
}
_LOG_SWITCHES = {
    "trust_ids": "join files by id even if their inputs are worded differently",
    "drop_bad_rows": "drop unusable rows, instead of refusing the file",
    "reprice": "let --prices replace the costs that the log has",
}


def _search_settings(options: argparse.Namespace) -> "SearchSettings":
    """Return the `SearchSettings` that the flags give. `--without` may be repeated, or take names joined by commas."""
    from router_heads.plans.settings import SearchSettings

    flags = {field.name: getattr(options, field.name) for field in fields(SearchSettings)}
    flags["without"] = [name for names in options.without for name in names.split(",")]
    return SearchSettings(**flags)


def _auto(options: argparse.Namespace) -> None:
    logging.getLogger(__name__).info("Loading the libraries.")
    from router_heads.workflows.auto import auto

    result = auto(
        options.files,
        options.name,
        import_settings(options),
        _search_settings(options),
        out=options.out,
        study=options.study,
        output_dir=options.output_dir,
        volume=options.volume,
        with_encoder=not options.no_encoder,
        show=not options.json,
    )
    print_result(options, result, lambda: [])


def _search(options: argparse.Namespace) -> None:
    """Run `search`, and print the `evaluate` command that comes next."""
    from router_heads.reports.commands import evaluate_command
    from router_heads.workflows.searching import search

    study_location = {"study": options.study, "output_dir": options.output_dir}
    result = search(options.pool, _search_settings(options), **study_location, show=not options.json)
    next_command = evaluate_command(options.study, options.output_dir, [f"pairs=[{result['pool']}]"])
    print_result(options, result, lambda: [f"Next: {next_command}"])


def _add_search_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("plans")
    group.add_argument(
        "--within",
        type=float,
        default=1.0,
        metavar="POINTS",
        help="the tolerance: the points of quality, out of 100, that may be lost (default: 1)",
    )
    group.add_argument(
        "--proven", action="store_true", help="use the proven plan, which keeps the tolerance with 95%% confidence"
    )
    group.add_argument(
        "--budget", type=float, metavar="COST", help="find the plan with the best quality at this mean cost per input"
    )
    group.add_argument(
        "--max-seconds",
        type=float,
        metavar="S",
        help="allow only plans that answer 95%% of the inputs within this time",
    )
    group.add_argument(
        "--reference", metavar="MODEL", help="the model to compare with (default: the one with the best quality)"
    )
    group.add_argument("--direct", action="store_true", help="allow only plans that make one call")
    group.add_argument(
        "--escalate-unusable",
        action="store_true",
        help="ask the reference when an answer breaks its JSON schema or calls a tool wrongly, and count that cost",
    )
    group.add_argument(
        "--predictor",
        default="stacked",
        metavar="NAME",
        help="what estimates each model's quality: stacked (the default), ridge, knn, clusters, boosting, a pool's "
        "objective such as direct, or your own module.Class",
    )
    group.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="INPUT",
        help="do not use this input, since production will lack it: category, logprob, answer, finish_reason, text, "
        "image or features",
    )


def _add_auto_and_search(commands: Any) -> None:
    auto = add_command(commands, "auto", _auto)
    auto.add_argument("files", nargs="+", metavar="FILE", help="the models' logs: tables, archives or folders")
    auto.add_argument("--name", required=True, help="the name to give the pool and its study")
    auto.add_argument("--out", metavar="DIR", help="where to write the router (default: routers/NAME)")
    auto.add_argument(
        "--volume", type=float, metavar="N", help="the number of inputs a month, to show the monthly saving"
    )
    auto.add_argument("--no-encoder", action="store_true", help="leave the encoder out of the router")
    auto.add_argument("--pool", action="store_true", default=True, help=argparse.SUPPRESS)
    add_study_flags(auto, default=None)
    _add_search_flags(auto)
    add_import_flags(auto, _FOR_PAIRS)

    search = add_command(commands, "search", _search)
    search.add_argument("pool", metavar="POOL", help="the pool's name or folder")
    add_study_flags(search)
    _add_search_flags(search)


def _exported_lines(folder: Path) -> list[str]:
    """Return what `export` prints: where the router is, its card, and the next step."""
    from router_heads.deploy.card import card_lines
    from router_heads.deploy.folder import read_router
    from router_heads.reports.commands import step_for_router

    document = read_router(folder)[0]
    return [f"Written to {folder}", *card_lines(document), f"Next: {step_for_router(folder, document)}"]


def _export(options: argparse.Namespace) -> None:
    """Run `export`, and print the router's card."""
    from router_heads.protocol.guarantees import Guarantee
    from router_heads.protocol.thresholds import OperatingRule
    from router_heads.workflows.exporting import export_router

    values = vars(options)
    rules = [OperatingRule(name, values[name]) for name in _RULES if values[name] is not None]
    limits = {kind: values[f"guarantee_{kind}"] for kind in _GUARANTEES}
    guarantees = [Guarantee(kind, limit, options.delta) for kind, limit in limits.items() if limit is not None]
    card = export_router(
        options.out,
        rule=OperatingRule("best") if options.best else next(iter(rules), None),
        guarantee=next(iter(guarantees), None),
        baseline=options.baseline,
        objective=options.objective,
        within=options.within,
        proven=options.proven,
        with_encoder=not options.no_encoder,
        study=options.study,
        pair=options.pair,
        output_dir=options.output_dir,
        run=options.run_id,
        average=options.average,
        calibration=options.calibration,
        encoder=options.encoder,
        image_encoder=options.image_encoder,
        int8=options.int8,
    )
    print_result(options, card, lambda: _exported_lines(Path(options.out)))


def _pair_lines(result: dict[str, Any]) -> list[str]:
    """Return what `route` prints for a pair's router: the number of calls, and each input's model and score."""
    from router_heads.storage.text import one_line

    rows = result["decisions"]
    table = "\n".join(
        f"{'large' if row['call'] else 'small'}  {row['score']:10.6f}  {one_line(str(row['id']))}" for row in rows
    )
    return [f"{result['calls']:,} of {len(rows):,} inputs go to the large model.", "model       score  input", table]


def _plan_lines(result: dict[str, Any]) -> list[str]:
    """Return what `route` prints for a pool's plan: the models' shares, the cost, and each input's calls."""
    from router_heads.storage.text import amount, one_line

    rows = result["decisions"]
    table = "\n".join(f"{one_line(str(row['id']))}  {one_line(' → '.join(row['called']))}" for row in rows)
    shares = ", ".join(f"{model} {share:.1%}" for model, share in result["shares"].items())
    lines = [f"Of {len(rows):,} inputs, answered by: {shares}."]
    if result["cost"] is not None:
        lines.append(f"That costs {amount(1000 * result['cost'])} {result['cost_unit']} per 1,000 inputs.")
    return [*lines, "input  models called; the last one answers", table]


def _decision_lines(result: dict[str, Any]) -> list[str]:
    """Return what `route` prints before its next step: the decisions, and then any guarantee and warnings."""
    lines = _pair_lines(result) if "policy" in result else _plan_lines(result)
    drift = result["drift"]
    if result["guarantee"]:
        lines.append(f"Guarantee: {result['guarantee']}.")
    if drift["drifted"]:
        lines.append(
            "Warning: the share of escalated inputs is outside its expected range, {:.1%} to {:.1%}.".format(
                *drift["expected"]
            )
        )
    return lines + [f"Warning: {warning}" for warning in result["warnings"]]


def _route(options: argparse.Namespace) -> None:
    """Run `route`, with another threshold or plan than the router's if `--budget`, `--within` or `--proven` asks."""
    from router_heads.data.importing.settings import ImportSettings
    from router_heads.deploy.router import PlanRouter, Router
    from router_heads.reports.commands import step_for_router
    from router_heads.workflows.routing import route

    router = Router.load(options.folder, encoder=options.encoder, image_encoder=options.image_encoder)
    had_guarantee = bool(router.guarantee)
    if options.budget is not None:
        if isinstance(router, PlanRouter):
            raise InputError("--budget is only for a pair's router. To pick another plan of a pool, use --within.")
        router = router.with_budget(options.budget)
    flag = "--proven" if options.within is None else "--within"
    if options.within is not None or options.proven is not None:
        if not isinstance(router, PlanRouter):
            raise InputError(f"{flag} is for a pool's plans. For a pair's router, use --budget.")
        router = router.with_tolerance(options.within, proven=options.proven)
    if had_guarantee and not router.guarantee:
        change = f"{flag} changes the plan" if options.budget is None else "--budget changes the threshold"
        logging.getLogger(__name__).warning("%s, which voids the router's guarantee.", change)
    columns = {role: getattr(options, role) or [] for role in _COLUMNS}
    settings = ImportSettings(**{name: getattr(options, name) for name in (*_LOG_FLAGS, *_LOG_SWITCHES)})
    result = route(router, options.input, columns, encoding=options.encoding, settings=settings)
    if (options.budget, options.within, options.proven) == (None, None, None):
        next_step = step_for_router(Path(options.folder), router.document)
    else:
        next_step = "to keep these decisions, export again with this budget or tolerance."
    print_result(options, result, lambda: [*_decision_lines(result), f"Next: {next_step}"])


def _add_export_and_route(commands: Any) -> None:
    export = add_command(commands, "export", _export)
    add_study_flags(export)
    export.add_argument("--pair", metavar="NAME", help="the pair or pool to export; needed if the study has several")
    export.add_argument("--out", required=True, metavar="DIR", help="where to write the router")
    export.add_argument(
        "--objective",
        metavar="NAME",
        help="export this objective's best seed on validation, instead of the selected objective's",
    )
    router_choice = export.add_mutually_exclusive_group()
    router_choice.add_argument(
        "--run", dest="run_id", metavar="ID", help="export this run, named by its run_id in runs.csv"
    )
    router_choice.add_argument(
        "--average", action="store_true", help="export a router that averages the scores of the objective's seeds"
    )
    router_choice.add_argument(
        "--baseline", metavar="NAME", help="export the baseline ridge or category, instead of a trained head"
    )
    policy = export.add_argument_group("the router's default policy (choose one)").add_mutually_exclusive_group()
    policy.add_argument(
        "--best",
        action="store_true",
        help="use the best policy over all call budgets, including never and always calling",
    )
    for name, (metavar, help_text) in _RULES.items():
        policy.add_argument(f"--{name.replace('_', '-')}", type=float, metavar=metavar, help=help_text)
    policy.add_argument(
        "--within", type=float, metavar="POINTS", help="for a pool, make the plan for this tolerance the active one"
    )
    for kind, (metavar, help_text) in _GUARANTEES.items():
        policy.add_argument(f"--guarantee-{kind}", type=float, metavar=metavar, help=f"guarantee that {help_text}")
    add_proven_flag(export)
    export.add_argument(
        "--no-encoder",
        action="store_true",
        help="leave the encoder out of the router; deciding on raw inputs then needs torch",
    )
    export.add_argument(
        "--int8",
        action="store_true",
        help="export a smaller, faster int8 encoder, and set the thresholds from its scores",
    )
    export.add_argument("--delta", type=float, default=0.05, help="the chance that a guarantee fails (default: 0.05)")
    export.add_argument(
        "--calibration",
        metavar="FILE",
        help="a file of fresh rows to check the guarantee on, instead of the calibration split",
    )

    route = add_command(commands, "route", _route)
    route.add_argument("folder", metavar="DIR", help="the folder of an exported router")
    route.add_argument(
        "input",
        nargs="+",
        metavar="INPUT",
        help="the inputs: a table, a .txt file with one text per line, or a .npz of features; for a cascade, logs of "
        "answers",
    )
    route.add_argument(
        "--budget",
        type=int,
        metavar="PERCENT",
        help="for a pair's router, use this call budget instead of its default policy",
    )
    plans = route.add_argument_group("for a pool's plans")
    plans.add_argument(
        "--within", type=float, metavar="POINTS", help="use the plan for this tolerance, instead of the active plan"
    )
    add_proven_flag(plans)
    for name, (metavar, help_text) in _LOG_FLAGS.items():
        plans.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=help_text)
    for name, help_text in _LOG_SWITCHES.items():
        plans.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=help_text)
    for role, content in _COLUMNS.items():
        help_text = f"the column with {content} (default: the one that was imported)"
        route.add_argument(f"--{role}", action="append", metavar="COLUMN", help=help_text)
    route.add_argument(
        "--encoding", metavar="NAME", help="the file's text encoding, such as cp1251 (default: detected)"
    )
    for parser in (export, route):
        parser.add_argument("--encoder", metavar="NAME", help="where the pair's encoder is, if it moved or is your own")
        parser.add_argument(
            "--image-encoder",
            metavar="NAME",
            help="where the pair's separate image encoder is, if it moved or is your own",
        )


def register(commands: Any) -> None:
    """Add the commands `auto`, `search`, `export` and `route`."""
    _add_auto_and_search(commands)
    _add_export_and_route(commands)
