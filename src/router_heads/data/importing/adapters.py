"""Opens the files that a user names, and finds each one's adapter."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from router_heads.data.importing import formats
from router_heads.data.importing.column_names import HINTS, TEXTS, usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.suggestions import AS_A_LONG_LOG
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.files import Reading, Source, UserFile, open_files
from router_heads.data.importing.tables.records import Record, records_table
from router_heads.data.importing.tables.text import read_text
from router_heads.errors import InputError, listing


def adapters() -> list[ModuleType]:
    """Return the modules of `formats/`, in the order in which they are asked."""
    modules = [import_module(f"{formats.__name__}.{module.name}") for module in iter_modules(formats.__path__)]
    return sorted(modules, key=lambda module: getattr(module, "TURN", 0))


def _first_log(modules: Sequence[ModuleType], function: str, file: UserFile, settings: ImportSettings) -> Log | None:
    """Call each adapter's `function` on the file, and return the first log that one gives, or None if none does.

    The log also gets the notes on how the file was read, and the column of `--model-column`.
    """
    for module in modules:
        if not hasattr(module, function):
            continue
        try:
            log: Log | None = getattr(module, function)(file, settings)
        except (KeyError, TypeError, AttributeError, IndexError) as error:  # a field is absent, or of another type
            raise InputError(
                f"{file.name} looks like a log of {module.FORMAT}, but is not laid out as one "
                f"({type(error).__name__}: {str(error)[:100]})."
            ) from error
        if log:
            log.guesses = file.notes
            log.is_corrected |= bool(log.guesses)
            if file.passed_over:
                log.notes.append(f"{listing(file.passed_over)} in the same folder are not read. Name them to add them.")
            if settings.model_column and not log.is_inputs_only and log.table.find(settings.model_column):
                log.model_column = log.table.require(settings.model_column)
            return log
    return None


def read_as_table(path: Path, settings: ImportSettings) -> Log:
    """Read a file by its columns' names alone, whichever tool wrote it.

    A .txt file has a prompt on each line, unless it starts with a header.
    """
    text = read_text(path, encoding=settings.encoding) if path.suffix.lower() == ".txt" else ""
    first_line = text.partition("\n")[0]
    header = map(name_key, first_line.split("\t"))
    is_a_table = "\t" in first_line and not {*TEXTS, *map(name_key, settings.hints)}.isdisjoint(header)
    if text and not is_a_table:
        lines = enumerate(text.split("\n"), 1)
        prompts = (Record(number, {"prompt": line.strip()}) for number, line in lines if line.strip())
        files = [UserFile.of_table(path, records_table(prompts, str(path)))]
    else:
        hints = [*settings.hints, *HINTS]
        files = open_files(path, Reading(hints, settings.sheet, settings.encoding, lone=hints))
    if len(files) > 1:
        raise InputError(f"{path} holds {listing(file.path.name for file in files)}. Name one file.")
    log = usual_log(files[0], settings, "table")
    log.guesses = files[0].notes
    return log


def read_logs(sources: Sequence[Source], settings: ImportSettings, hints: Sequence[str] = ()) -> list[Log]:
    """Return a log for each file that the sources name or contain. `hints` are more column names to look for."""
    modules = adapters()
    named = [*settings.hints, *hints]
    reading = Reading(
        hints=[*named, *HINTS],
        sheet=settings.sheet,
        encoding=settings.encoding,
        lone=[*named, *TEXTS],
        whole=[module.ARCHIVE for module in modules if hasattr(module, "ARCHIVE")],
        every_kind=settings.pool,
    )
    logs: list[Log] = []
    seen_paths: set[Path] = set()
    for position, source in enumerate(sources):
        logs_before = len(logs)
        files = open_files(source, reading, position)
        while files:
            file = files.pop(0)  # so that a document is let go once it is read
            if isinstance(source, str | Path) and Path(file.name).resolve() in seen_paths:
                raise InputError(f"{Path(file.name).resolve()} is given twice.")
            seen_paths.add(Path(file.name).resolve())
            if not file.is_named and any(module.is_beside(file) for module in modules if hasattr(module, "is_beside")):
                continue
            log = _first_log(modules, "from_file", file, settings)
            is_summary = not file.is_named and file.path.suffix.lower() == ".json" and file.document is not None
            if log is None and not is_summary:
                log = _first_log(modules, "from_table", file, settings)
            if log:
                logs.append(log)
        if len(logs) == logs_before:
            raise InputError(
                f"{source} holds only summaries. Import needs a log with a row for each input. {AS_A_LONG_LOG}"
            )
    return logs
