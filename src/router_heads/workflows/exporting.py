"""Exports a router from a study."""

from pathlib import Path
from typing import Any

from router_heads.deploy.folder import require_replaceable, write_router
from router_heads.errors import InputError, unknown
from router_heads.evaluation.pair_results import Result
from router_heads.evaluation.study_results import Plan, StudyResults, average_name, on_validation
from router_heads.export import calibration as samples
from router_heads.export.document import Export
from router_heads.protocol.guarantees import Guarantee
from router_heads.protocol.operating_point import OperatingRule
from router_heads.runs.study import Study
from router_heads.storage.documents import plain


def _chosen(results: StudyResults, run: str | None, average: bool) -> Result:
    (part,) = results.pairs.values()
    if run is not None:
        by_id = {results.inventory.runs[cell].run_id: result for cell, result in results.heads.items()}
        if (run_id := Path(run).name.rpartition("-")[2]) not in by_id:  # an id, or a run's folder
            raise unknown(f"run of {part.pair.name}", run, by_id)
        return by_id[run_id]
    if average and average_name(part.objective) not in part.families:
        raise InputError(f"An average needs two seeds or more of {part.objective} on {part.pair.name}.")
    return (part.families[average_name(part.objective)] if average else part.router).results[0]


def export_router(
    out: str | Path,
    *,
    study: str = "default",
    pair: str | None = None,
    output_dir: str | Path = "outputs",
    run: str | None = None,
    average: bool = False,
    rule: OperatingRule | None = None,
    guarantee: Guarantee | None = None,
    calibration: str | Path | None = None,
    encoder: Any = None,
    image_encoder: Any = None,
) -> dict[str, Any]:
    """Write the router that the pair's answer is about, a named run, or the seeds' average. Returns its card.

    The card has test figures only if the study has already opened this test split; that opening is logged too.
    """
    if (run and average) or (rule and guarantee) or (calibration and not guarantee):
        raise InputError(
            "Choose a run or the average, and a rule or a guarantee; a calibration file needs a guarantee."
        )
    require_replaceable(Path(out))
    store = Study(study, output_dir)
    results = on_validation(store, Plan(rule=rule, baselines=()), only=Path(pair).name if pair else "")
    (part,) = results.pairs.values()
    if guarantee and part.pair.metric != "accuracy":
        raise InputError(
            "Guarantees are for accuracy pairs: macro-F1 is no mean over rows, so the bounds do not apply."
        )
    export = Export(part, _chosen(results, run, average))
    if guarantee:
        labelled, encoders = guarantee.kind != "calls", {"encoder": encoder, "image_encoder": image_encoder}
        if calibration:
            export.set_guarantee(guarantee, *samples.from_file(export, Path(calibration), encoders, outcomes=labelled))
        else:
            export.set_guarantee(guarantee, *samples.from_split(export, outcomes=labelled))
    elif not export.result.transfer.rule_met:
        raise InputError(f"No policy is {rule} on validation. `evaluate` shows what the budgets reach.")
    export.check_on(part.pair.validation)
    if any(entry.get("test_fingerprint") == part.pair.split_fingerprint("test") for entry in store.test_openings()):
        export.check_on(part.pair.open_test(lambda found: store.log_test_opening(found, "export", results.in_force())))
    document = plain(export.document())
    write_router(Path(out), document, export.graph.content)
    return dict(document)
