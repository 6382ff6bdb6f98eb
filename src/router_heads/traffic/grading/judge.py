"""Puts questions to a model, and keeps its verdicts so that none is bought twice."""

import json
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from router_heads.data.importing.formats.answer_log import BY_A_JUDGE
from router_heads.storage.digests import digest
from router_heads.storage.lines import Line
from router_heads.traffic.collecting.caller import (
    Caller,
    CallJob,
    CallResult,
    CallSettings,
    Chain,
    check_flags,
    estimates,
)
from router_heads.traffic.collecting.cost_warnings import price_warnings
from router_heads.traffic.collecting.native_requests import PROTOCOL
from router_heads.traffic.collecting.spending import Estimate, total_cost
from router_heads.traffic.grading.answers import Answered, Grade
from router_heads.traffic.grading.journal import GradeJournal
from router_heads.traffic.grading.questions import Judgement, Question
from router_heads.traffic.grading.verdicts import verdict_in
from router_heads.traffic.upstreams.calls import call_fields
from router_heads.traffic.upstreams.client import Request
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire import chat
from router_heads.wire.protocols import WireProtocol

log = logging.getLogger(__name__)
MOST_CUT_OFF_AT_THE_START = 5  # replies that are cut off, before no more are paid for
CAP_REACHED = "--max-cost was reached"
_CUT_OFF = "the judge was cut off before its verdict; raise --max-tokens, to some thousands for a reasoning model"


def _protocol_for(judge: Upstream, answers: Sequence[Answered]) -> WireProtocol:
    """Return the protocol to ask the judge in: the first that it serves.

    Of several that its config names, one in which the log's answers were collected goes first.
    """
    logged_protocols = {str(answered.row.get(PROTOCOL)) for answered in answers} if judge.protocols else set()
    return min(judge.served_protocols, key=lambda protocol: protocol.NAME not in logged_protocols)


class Judge:
    """A model that grades answers. Its verdicts are stored in the journal and read from there."""

    def __init__(
        self, upstream: Upstream, calls: CallSettings, journal: GradeJournal, answers: Sequence[Answered]
    ) -> None:
        """Choose the judge's protocol, and check the flags for it.

        `answers` are those of the log, whose protocol is preferred.
        """
        self.upstream = upstream
        self.protocol = _protocol_for(upstream, answers)
        check_flags(upstream, self.protocol, calls)
        self.calls = calls
        self.journal = journal
        self.name = BY_A_JUDGE + upstream.name
        self._has_shown_a_reply = False
        self._keys: dict[Question, str] = {}
        self._chains: list[Chain] = []
        self._calls: list[Line] = []  # of this run
        self._asked: set[str] = set()  # the keys of this run's calls
        self._causes: list[str | None] = []  # for each reply of this run, why it is no verdict
        self._why_unasked = CAP_REACHED

    def _request(self, question: Question) -> Request:
        """Return the request for a question. It has a token limit only where it must, so a judge has room to think."""
        body = chat.greedy_request(question.messages(), self.calls.parameters)
        return Request(self.protocol.from_plain_chat(body), self.protocol)

    @cached_property
    def _identity(self) -> str:
        """The judge's model, and the settings of the protocol in which it is asked, if it has any."""
        model = self.upstream.served_name
        settings = self.upstream.option.on(self.protocol.NAME)
        return json.dumps({"model": model, **vars(settings)}, sort_keys=True) if settings else model

    def _key(self, question: Question) -> str:
        """Return the journal's key for a question. If an earlier release bought its verdict, that key is used."""
        if question not in self._keys:
            forms = [question.messages(), *question.earlier_forms()]
            keys = [digest([self._identity, messages]) for messages in forms]
            self._keys[question] = next(filter(self.journal.has, keys), keys[0])
        return self._keys[question]

    def _keep_verdict(self, question: Question, result: CallResult) -> None:
        """Read the verdict in the judge's reply, and store it in the journal, or store why there is none.

        If the first replies are all cut off, the remaining calls are dropped.
        """
        key = self._key(question)
        call = result.call
        self._calls.append(call_fields(call, result.cost, with_text=False))
        self._asked.add(key)
        outcome = verdict_in(call.answer or "", question.outcomes, "\n".join(question.answers.values()))
        if chat.means_token_limit(call.finish_reason):
            grade = Grade(None, self.name, _CUT_OFF)
        elif call.error:
            grade = Grade(None, self.name, "the call to the judge failed")
        elif outcome is None:
            grade = Grade(None, self.name, "the judge's reply was no verdict")
            if not self._has_shown_a_reply:
                self._has_shown_a_reply = True
                log.warning("A reply of the judge is not a verdict: %r", (call.answer or "")[:200])
        else:
            grade = Grade(outcome, self.name)
        if key not in self.journal.grades:  # an answer that was too hard before says nothing about the rest
            self._causes.append(grade.why_not)
        self.journal.add(key, grade, result)
        if self._causes == [_CUT_OFF] * MOST_CUT_OFF_AT_THE_START:
            self._why_unasked = _CUT_OFF
            self._chains.clear()  # the caller takes its next job from this list, and the rest would be paid for in vain

    def _calls_to_make(self, judgements: Iterable[Judgement]) -> list[Chain]:
        """Return a call for each distinct question that has no verdict, and that this run has not asked."""
        distinct = {self._key(question): question for judgement in judgements for question in judgement.questions}
        return [
            [
                CallJob(
                    self.upstream,
                    partial(self._request, question),
                    partial(self._keep_verdict, question),
                    has_failed=key in self.journal.grades,
                )
            ]
            for key, question in distinct.items()
            if not (self.journal.has(key) or key in self._asked)
        ]

    def estimate(self, judgements: Iterable[Judgement], reply_tokens: int) -> dict[str, Estimate]:
        """Estimate the calls that are left. `reply_tokens` is assumed until the judge has shown how long it replies."""
        lengths = self.journal.verdict_tokens or [reply_tokens]
        return estimates(self._calls_to_make(judgements), {self.upstream.name: lengths})

    def ask(self, judgements: Iterable[Judgement]) -> None:
        """Ask the questions in their order, as far as the cap allows."""
        if self._why_unasked == _CUT_OFF:
            return
        journal = self.journal
        self._chains = self._calls_to_make(judgements)
        highest_costs = {self.upstream.name: journal.highest_cost(self.name)}
        Caller(self._chains, self.calls, journal.bill.towards_cap, journal.open_calls, highest_costs).run()

    def grade(self, judgement: Judgement) -> Grade:
        """Return the outcome of a judgement, or why it has none."""
        unasked = Grade(None, self.name, self._why_unasked)
        grades = [self.journal.grades.get(self._key(question), unasked) for question in judgement.questions]
        outcomes = [grade.outcome for grade in grades if grade.outcome is not None]
        if len(outcomes) < len(grades):
            return next(grade for grade in grades if grade.outcome is None)
        return Grade(judgement.combine(outcomes), self.name)

    def costs(self, judgements: Iterable[Judgement]) -> list[float | None]:
        """Return what each judgement cost, or None if that is unknown. A verdict that several share counts once."""
        uncounted = self.journal.costs()
        costs = [
            [uncounted.pop(self._key(question), 0.0) for question in judgement.questions] for judgement in judgements
        ]
        return list(map(total_cost, costs))

    def price_warnings(self) -> list[str]:
        """Return warnings where the judge's price does not fit this run's calls."""
        return price_warnings(self.upstream.name, self.upstream.price, self._calls)
