"""SWE-bench: a report for each model, which lists the ids of the instances by how they ended."""

from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import table_of
from router_heads.errors import InputError

FORMAT = "SWE-bench"
_RESOLVED = ("resolved_ids", "resolved")


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a SWE-bench report, or return None for another format.

    Every instance that is not resolved is wrong, as on the leaderboard. One without a prediction was not run.
    """
    report = file.document or {}
    resolved = next((report[name] for name in _RESOLVED if isinstance(report.get(name), list)), None)
    if resolved is None:
        return None
    if "submitted_ids" not in report:
        raise InputError(
            f"{file.name} lists the resolved instances of SWE-bench, but not all that were tried. Give the report of "
            "its harness, which has `submitted_ids`, or add that list."
        )
    solved = set(resolved)
    not_run = set(report.get("incomplete_ids", ()))
    tried = [name for name in report["submitted_ids"] if name not in not_run]
    table = table_of(({"instance_id": name, "resolved": name in solved} for name in tried), file.name)
    advice = "A report has no texts. Give SWE-bench's instances, with their `problem_statement`, as --inputs."
    return Log(file.path, table, FORMAT, "instance_id", outcomes=["resolved"], where_inputs_are=advice)
