"""What every kind of plan provides, and the deciding step that evaluation, `route` and the server all drive."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from router_heads.errors import InputError
from router_heads.features.kinds.answer import Answer
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.plans.graph import Heads, branches_behind
from router_heads.plans.known import Columns, Known, LotSource
from router_heads.plans.predictor import FittedPredictor
from router_heads.storage.families import Family
from router_heads.storage.text import in_prose

if TYPE_CHECKING:  # it needs pandas, which a deployment lacks
    from router_heads.plans.out_of_fold import OutOfFold

# The verdicts on a plan.
SWITCH = "switch"
ROUTE = "route"
PROMISING = "promising"
DO_NOT_ROUTE = "do_not_route"
DONE = -1  # in place of a model to call: the answer of the model that was called last is kept
# The shares of the inputs that candidates send to the more expensive of two models.
SHARES = np.concatenate([[0.01, 0.02, 0.03, 0.04], np.arange(2, 20) / 40, np.arange(10, 20) / 20])
Ask = Callable[[str, np.ndarray], Columns]  # gives a model's answers to the rows at these positions


@dataclass(frozen=True)
class Needs:
    """What a plan must be given."""

    inputs: list[str]  # arguments of `decide`, or ready-made branches
    answers: dict[str, list[str]]  # for each model whose answer it reads, which parts

    @property
    def words(self) -> str:
        """The needs as a phrase, such as "the input's text; the answer of small"."""
        parts = [f"the input's {in_prose(self.inputs)}"] if self.inputs else []
        for roles in dict.fromkeys(map(tuple, self.answers.values())):
            models = [model for model, read in self.answers.items() if tuple(read) == roles]
            if roles:
                parts.append(f"the {in_prose(roles)} of {' and '.join(models)}")
        return "; ".join(parts) or "no input"


@dataclass(frozen=True)
class Plan(Family, ABC):
    """A rule that decides, for each input alone, which models are called. The last one that is called answers.

    A subclass is a frozen dataclass whose fields hold JSON's types. It sets `kind` and `rank`, and defines `words` and
    `candidates`. A plan that picks among models before any call overrides `first_calls`. One that reads answers
    overrides `answers_read`, `answer_parts` and `later_calls`. It is given only what those and `sources` name.
    """

    package = "router_heads.plans.kinds"
    rank: ClassVar[int]  # among plans that are about as good and as cheap, the search takes the lowest
    model_counts: ClassVar[Container[int]] = range(2, 1000)  # how many models it may have
    sign: ClassVar[str] = " | "  # goes between the models in a narrow table
    legend: ClassVar[str] = ""  # explains that sign

    models: list[str]  # from the cheapest to the most expensive

    def __post_init__(self) -> None:
        if len(self.models) not in self.model_counts:
            raise InputError(f"A plan of the kind {self.kind} cannot have {len(self.models)} models.")

    @property
    @abstractmethod
    def words(self) -> str:
        """The plan as an instruction, such as "Always use big"."""

    @property
    def short(self) -> str:
        """The plan in a narrow table."""
        return self.sign.join(self.models)

    @property
    def rule(self) -> str | None:
        """A sentence for the card, where `words` leaves out how the plan decides."""
        return None

    @property
    def answers_read(self) -> list[str]:
        """The models whose answers may be followed by another call. They are the first of `models`."""
        return []

    @property
    def stages(self) -> list[list[str]]:
        """For each point at which it needs predicted qualities, the models that have answered by then."""
        return []

    @property
    def reads_lot(self) -> bool:
        """Whether the input's lot, a number from a hash of it, has a say."""
        return False

    def sources(self, predictor: FittedPredictor) -> set[str]:
        """Return the names in `Known.inputs` that it reads, apart from the lot."""
        return predictor.sources(self.stages, self.models)

    def answer_parts(self, predictor: FittedPredictor, model: str) -> list[str]:
        """Return which of `answer`, `logprob` and `finish_reason` it reads of one of `answers_read`."""
        return predictor.answers[model].reads if self.stages else ["answer"]

    def needs(self, predictor: FittedPredictor, heads: Heads | None, lot: LotSource | None) -> Needs:
        """Return what a caller must give it. The hash and the length of a text need only the text."""
        branches = branches_behind(self.sources(predictor), heads) - {Answer.name}
        if self.reads_lot and lot:
            branches.add(lot.branch)
        inputs = sorted({"text" if branch in ("length", TEXT_HASH) else branch for branch in branches})
        return Needs(inputs, {model: self.answer_parts(predictor, model) for model in self.answers_read})

    def first_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        """Return for each input the position in `models` of the model to call first."""
        return np.zeros(len(known), dtype=int)

    def later_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        """Return for each input the position of the next model to call, or `DONE`, once `known.called` answered."""
        return np.full(len(known), DONE)

    def next_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        """Return for each input the position in `models` of the next model to call, or `DONE`.

        This is the deciding step. It is given nothing of a model that has not been called. An answer that lacks a
        log-probability which the plan reads goes to the last model, as it does in the server.
        """
        if not known.called:
            return self.first_calls(predictor, known)
        latest = known.called[-1]
        is_unjudged = predictor.must_escalate(self.answer_parts(predictor, latest), known.answers[latest])
        return np.where(is_unjudged, len(self.models) - 1, self.later_calls(predictor, known))

    @classmethod
    @abstractmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator["Trials"]:
        """Yield the plans of this kind that the search compares, with what each does on the out-of-fold rows."""


class Refitted(NamedTuple):
    """A candidate as it is deployed, with the predictor that was fitted on all training and validation rows."""

    plan: Plan
    last_share: float  # the share of the inputs that its last model answers


@dataclass(frozen=True)
class Trials:
    """Candidates of one kind over the same models, with each row's quality and cost under each, out of fold."""

    example: Plan  # any of them; they are equally simple, and read the same inputs
    refits: Sequence[Callable[[], Refitted]]  # one for each candidate, which is called only if it is chosen
    qualities: np.ndarray  # (candidates, rows)
    costs: np.ndarray  # (candidates, rows), of the calls
    # (candidates, rows), under a limit on time: 1 where the calls take longer, and NaN where that is unknown.
    too_slow: np.ndarray | None = None


@dataclass(frozen=True)
class Paths:
    """The models that a plan called for each input."""

    models: list[str]
    called: np.ndarray  # (inputs, models) flags. Calls go in the order of the models, so the last one answers.

    @property
    def answered_by(self) -> np.ndarray:
        """The position of the model whose answer each input gets."""
        return np.asarray((self.called * np.arange(len(self.models))).max(axis=1))

    def kept_on(self, later: np.ndarray) -> "Paths":
        """Return the paths in which the inputs that are flagged as `later` turns call only the model that answers."""
        is_kept = self.answered_by[:, None] == np.arange(len(self.models))
        return Paths(self.models, np.where(later[:, None], is_kept, self.called))

    def at_each_turn(self, deciding: np.ndarray) -> "Paths":
        """Return the paths of all turns, from these paths of the turns that decide.

        `deciding` has, for each turn, the position among all turns of the one that decides for it.
        """
        decides = deciding == np.arange(len(deciding))
        path_of_turn = np.searchsorted(np.flatnonzero(decides), deciding)
        return Paths(self.models, self.called[path_of_turn]).kept_on(~decides)

    @property
    def shares(self) -> dict[str, float]:
        """The share of the inputs that each model answers."""
        counts = np.bincount(self.answered_by, minlength=len(self.models))
        return dict(zip(self.models, (counts / len(self.called)).tolist(), strict=True))


def replay(plan: Plan, predictor: FittedPredictor, inputs: Columns, ask: Ask) -> Paths:
    """Take a batch of inputs through the plan, and return the calls that it makes.

    `ask` is asked only for the answers that the plan calls for and reads.
    """
    start = Known(inputs)
    called = np.zeros((len(start), len(plan.models)), dtype=bool)
    waiting = [(np.arange(len(start)), start)]
    while waiting:
        rows, known = waiting.pop()
        calls = plan.next_calls(predictor, known)
        for position in np.unique(calls[calls != DONE]):
            is_sent = calls == position
            model = plan.models[position]
            called[rows[is_sent], position] = True
            if position < len(plan.answers_read):
                answers = ask(model, rows[is_sent])
                waiting.append((rows[is_sent], known.take(is_sent).with_answers(model, answers)))
    return Paths(plan.models, called)
