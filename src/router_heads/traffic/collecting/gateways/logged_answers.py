"""The answers that a log of traffic already holds, and which of them can be used in place of new calls."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from router_heads.data.fair_sample import MOST_HOLES
from router_heads.storage.lines import Line
from router_heads.storage.text import in_prose, percent
from router_heads.traffic.collecting.row_requests import typed_cell, value_in
from router_heads.traffic.upstreams.calls import CALL_FIELDS
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire import chat
from router_heads.wire.options import OPTION_COLUMN, Option

log = logging.getLogger(__name__)
_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")  # of a snapshot, as in gpt-4o-2024-08-06
_TEXT_FIELDS = ("model", "response", "logprob_kind", "finish_reason", "unusable", OPTION_COLUMN)


def upstream_for(names: Sequence[str], upstreams: Mapping[str, Upstream]) -> Upstream | None:
    """Return the upstream for the logged model that has these `names`, or None if there is none.

    That is the one with the same name, or else one without settings that asks for the same model. A snapshot's date at
    the end of a name need not match.
    """
    spellings = [*names, *(_DATE.sub("", name) for name in names)]
    same_name = [upstreams[name] for name in spellings if name in upstreams]
    same_model = [
        upstream
        for upstream in upstreams.values()
        if upstream.served_name in spellings and not upstream.option.has_settings
    ]
    return next(iter([*same_name, *same_model]), None)


def _call_fields(call: Line) -> Line:
    """Return the known fields of a call in our server's log. A CSV file holds its numbers and marks as text."""
    fields = {
        name: call.get(name) if name in _TEXT_FIELDS else typed_cell(name, call.get(name)) for name in CALL_FIELDS
    }
    return {name: cell for name, cell in fields.items() if cell is not None and (cell != "" or name == "response")}


class LoggedAnswers:
    """The answers in a log, by model and by the request's id."""

    def __init__(self, tool: str, caveat: str | None = None) -> None:
        """Start with no answers, for a log that `tool` wrote.

        `caveat` says why its requests are not a random sample of the traffic, if they are not.
        """
        self.tool = tool
        self.caveat = caveat
        self._by_model = defaultdict[str, dict[str, Line]](dict)
        self._names: dict[str, Sequence[str]] = {}

    @classmethod
    def of_our_server(cls, rows: Iterable[Line]) -> "LoggedAnswers":
        """Read the lines of `serve`, each of which lists its calls, or is one call if the log was graded."""
        answers = cls("router-heads")
        for row in rows:
            for call in chat.objects_in(value_in(row["calls"])) if "calls" in row else [row]:
                if isinstance(call.get("response"), str) and not call.get("error"):
                    answers.add(str(row["id"]), [str(call["model"])], _call_fields(call))
        return answers

    def add(self, request_id: str, model_names: Sequence[str], fields: Line) -> None:
        """Add a model's answer to a request. The model is listed under the first of its names."""
        self._by_model[model_names[0]][request_id] = fields
        self._names.setdefault(model_names[0], model_names)

    def _shares(self, requests: int) -> dict[str, float]:
        """Return the share of so many `requests` that each model answered."""
        return {model: len(answers) / requests for model, answers in self._by_model.items()}

    def usable(
        self, upstreams: Mapping[str, Upstream], requests: int, *, changes_requests: bool
    ) -> tuple[dict[str, dict[str, Line]], list[str]]:
        """Return the answers that can be used, by the model's name in the new log and by request, and warnings.

        A model without an upstream must have answered nearly all the `requests`, since nothing can fill its gaps. An
        upstream keeps its logged answers unless it would now be asked otherwise, as it is with `changes_requests`.
        """
        usable: dict[str, dict[str, Line]] = {}
        warnings = [self.caveat] if self.caveat else []
        shares = self._shares(requests)
        partial_models = [model for model, share in shares.items() if share < 1 - MOST_HOLES]
        unused_models = []
        for model, answers in self._by_model.items():
            upstream = upstream_for(self._names[model], upstreams)
            if upstream is None and model in partial_models:
                unused_models.append(model)
                continue
            if upstream is None:
                log.info(
                    "The answers of %r come from the log. No upstream is known to be that model. If one is, add "
                    "`model: %s` to it or give it that name, so that they are not requested again.",
                    model,
                    model,
                )
            options = {
                request: Option.from_text(line.get(OPTION_COLUMN)) or Option(model) for request, line in answers.items()
            }
            # A model without an upstream is taken to have the option of its last answer.
            option = upstream.option if upstream else next(reversed(options.values()))
            reusable = {request: line for request, line in answers.items() if options[request].agrees_with(option)}
            if upstream and changes_requests:
                reusable = {}
            if upstream and len(reusable) < len(answers):
                warnings.append(
                    f"The log's answers of {model!r} are requested again, since the flags or its `set` and `drop` "
                    "differ from the settings of the logged requests."
                )
            name = upstream.name if upstream else model
            model_fields = {"model": name, OPTION_COLUMN: option.text}
            usable.setdefault(name, {}).update({request: line | model_fields for request, line in reusable.items()})
        if partial_models:
            warnings.append(self._shared_traffic_warning(shares, unused_models))
        return {model: answers for model, answers in usable.items() if answers}, warnings

    @staticmethod
    def _shared_traffic_warning(shares: Mapping[str, float], unused: Sequence[str]) -> str:
        """Return the warning that several models share the traffic. It names those whose answers go `unused`."""
        answered = in_prose([f"{model!r} answered {percent(share)}" for model, share in shares.items()])
        warning = (
            f"Several models share the logged traffic ({answered}), so their answers are not a fair sample. The "
            "sample is drawn from all requests, and each upstream is asked those that it has not answered."
        )
        if unused:
            warning += (
                f" The answers of {in_prose(list(map(repr, unused)))} are not used, since there is no upstream for "
                "them."
            )
        return warning
