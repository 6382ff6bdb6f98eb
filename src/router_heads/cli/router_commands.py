"""The commands that export a router and run one."""

import argparse
from typing import Any

from router_heads.cli.commands import add_command, add_study_flags, answer

_RULES = {
    "max_calls": ("SHARE", "the best policy with at most this call rate on validation, such as 0.2"),
    "max_cost": ("COST", "the best policy with at most this cost per input"),
    "min_quality": ("METRIC", "the cheapest policy that reaches this metric"),
    "price": ("PRICE", "the best policy if a call costs this share of a right answer"),
}
_GUARANTEES = {
    "calls": ("B", "the call rate is at most B"),
    "accuracy": ("EPSILON", "the accuracy is at most EPSILON below the large model's"),
    "harm": ("H", "harmful calls are at most a share H of all inputs"),
}
_COLUMNS = ("text", "image", "category", "confidence", "probabilities", "hidden", "features", "answer", "logprob")


def _export(options: argparse.Namespace) -> None:
    from router_heads.deploy.card import card_lines
    from router_heads.deploy.document import RouterDocument
    from router_heads.protocol.guarantees import Guarantee
    from router_heads.protocol.operating_point import OperatingRule
    from router_heads.storage.typed import from_json
    from router_heads.workflows.exporting import export_router

    values = vars(options)
    rules = [OperatingRule(name, values[name]) for name in _RULES if values[name] is not None]
    limits = {kind: values[f"guarantee_{kind}"] for kind in _GUARANTEES}
    guarantees = [Guarantee(kind, limit, options.delta) for kind, limit in limits.items() if limit is not None]
    passed = ("study", "pair", "output_dir", "run_id", "average", "calibration", "encoder", "image_encoder", "int8")
    card = export_router(
        options.out,
        rule=OperatingRule("best") if options.best else next(iter(rules), None),
        guarantee=next(iter(guarantees), None),
        baseline=options.baseline,
        with_encoder=not options.no_encoder,
        **{name.removesuffix("_id"): values[name] for name in passed},
    )
    answer(options, card, lambda found: [*card_lines(from_json(RouterDocument, found)), f"Written to {options.out}"])


def _decision_lines(result: dict[str, Any]) -> list[str]:
    from router_heads.storage.text import one_line

    rows, drift = result["decisions"], result["drift"]
    table = "\n".join(
        f"{'large' if row['call'] else 'small'}  {row['score']:10.6f}  {one_line(str(row.get('id', number)))}"
        for number, row in enumerate(rows, 1)
    )
    lines = ["model       score  input", table, f"{result['calls']:,} of {len(rows):,} inputs go to the large model."]
    if result["guarantee"]:
        lines.append(f"Guarantee: {result['guarantee']}.")
    if drift["drifted"]:
        lines.append("Warning: the call rate has left its expected range, {:.1%} to {:.1%}.".format(*drift["expected"]))
    return lines + [f"Warning: {warning}" for warning in result["warnings"]]


def _route(options: argparse.Namespace) -> None:
    import logging

    from router_heads.deploy.router import Router
    from router_heads.workflows.routing import route

    router = Router.load(options.folder, encoder=options.encoder, image_encoder=options.image_encoder)
    if options.budget is not None:
        if router.guarantee:
            logging.getLogger(__name__).warning("--budget changes the threshold, which voids the router's guarantee.")
        router = router.with_budget(options.budget)
    answer(
        options,
        route(
            router, options.input, {role: getattr(options, role) or [] for role in _COLUMNS}, encoding=options.encoding
        ),
        _decision_lines,
    )


def register(commands: Any) -> None:
    export = add_command(commands, "export", "write a deployable router", _export)
    add_study_flags(export)
    export.add_argument("--pair", metavar="NAME", help="needed if the study has several")
    export.add_argument("--out", required=True, metavar="DIR")
    which = export.add_mutually_exclusive_group()
    which.add_argument("--run", dest="run_id", metavar="ID", help="this run, by its run_id in runs.csv")
    which.add_argument("--average", action="store_true", help="the mean score of the selected objective's seeds")
    which.add_argument("--baseline", metavar="NAME", help="ridge or category, in place of heads")
    policy = export.add_argument_group("the default policy (one of these)").add_mutually_exclusive_group()
    policy.add_argument("--best", action="store_true", help="the best of all budgets, never and always included")
    for name, (metavar, words) in _RULES.items():
        policy.add_argument(f"--{name.replace('_', '-')}", type=float, metavar=metavar, help=words)
    for kind, (metavar, words) in _GUARANTEES.items():
        policy.add_argument(f"--guarantee-{kind}", type=float, metavar=metavar, help=f"guarantee that {words}")
    export.add_argument("--no-encoder", action="store_true", help="leave the encoder out; raw inputs then need torch")
    export.add_argument("--int8", action="store_true", help="a smaller, faster encoder, with thresholds of its own")
    export.add_argument("--delta", type=float, default=0.05, help="the chance that a guarantee fails (default: 0.05)")
    export.add_argument("--calibration", metavar="FILE", help="fresh rows, in place of the calibration split")

    route = add_command(commands, "route", "decide which new inputs go to the large model", _route)
    route.add_argument("folder", metavar="DIR", help="an exported router")
    route.add_argument("input", metavar="INPUT", help="a table, a .txt file with a text a line, or a .npz of features")
    route.add_argument("--budget", type=int, metavar="PERCENT", help="in place of the router's default policy")
    for role in _COLUMNS:
        route.add_argument(f"--{role}", action="append", metavar="COLUMN", help="as in import; default: the pair's")
    route.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1251 (default: detected)")
    for parser in (export, route):
        parser.add_argument("--encoder", metavar="NAME", help="where the pair's encoder is, if it moved or is your own")
        parser.add_argument("--image-encoder", metavar="NAME", help="the same for a separate image encoder")
