"""One file's part of the long table: its cells, and which columns mean what. A flag overrides each of them."""

from dataclasses import dataclass, field
from pathlib import Path

from router_heads.importing.tables.table import Table


@dataclass
class Log:
    path: Path
    table: Table
    format: str

    # The input
    id: str | None = None
    text: list[str] = field(default_factory=list)
    category: str | None = None
    images: list[str] = field(default_factory=list)  # that are loaded without a flag
    fair: str | None = None  # marks the fair sample
    references: list[str] = field(default_factory=list)  # the true answer, which no router may read
    where_inputs_are: str | None = None  # advice, for a format that keeps them elsewhere
    is_inputs_only: bool = False  # the file has no model's results

    # Whose rows these are: each row's in a column, the whole file's, or a column of outcomes for each model
    model_column: str | None = None
    model: str | None = None
    models: dict[str, str] = field(default_factory=dict)
    is_cheapest_first: bool = False  # so that of two models, the first is the small one
    sample: str | None = None  # numbers a model's answers to one input, from 0
    run: str = ""  # tells apart two runs of one task in one folder

    # The results, where a row is one model's
    outcomes: list[str] = field(default_factory=list)  # the first is taken
    doubtful: list[str] = field(default_factory=list)  # might be outcomes, but only the user knows
    doubt: str = "no column is known to say whether an answer is right"
    awaits_grading: bool = False  # if it has no outcomes
    details: dict[str, str] = field(default_factory=dict)  # by role, as in `usual.DETAILS`
    cost_unit: str | None = None  # set where the format defines the cost; a pair then takes it unasked

    # Where a model has several files
    task: str = ""  # by default the file's name
    ids_restart: bool = False  # in each task
    task_is_category: bool = False

    # How to tell that two files mean the same input by an id
    compared: list[str] | None = None  # by default the text
    input_hash: str | None = None  # equal hashes settle it

    is_plain: bool = False  # no tool defines its columns, so their names and cells tell what they mean
    notes: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # notes on how the file's bytes were read
    is_corrected: bool = False  # release 0.1 gave other cells under the same names, so its pair is kept as it is

    def __post_init__(self) -> None:
        self.task = self.task or self.path.stem
