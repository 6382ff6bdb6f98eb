"""A router as the server sees it: it takes chats step by step. Nothing that a message names is opened or fetched."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from router_heads.deploy.card import figures_in_words
from router_heads.deploy.document import BUDGET, WITHOUT_CATEGORY
from router_heads.deploy.inputs import DecideArguments
from router_heads.deploy.router import Router, Walk
from router_heads.errors import InputError, listing
from router_heads.features.featuriser import FeatureForm
from router_heads.features.kinds.answer import Answer
from router_heads.features.kinds.chat import Chat
from router_heads.features.kinds.text import is_one_prompt
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.plans.predictors.stacked import StackedRegressions
from router_heads.wire.chat import images_in, inline_image_bytes, new_request, without_images
from router_heads.wire.conversation import History

Messages = Sequence[Mapping[str, Any]]
_TEXT_BRANCHES = {"text", "length", TEXT_HASH}


class ChatReader:
    """Turns a chat into the arguments of a router."""

    def __init__(self, branches: Collection[str], form: FeatureForm, text_columns: Sequence[str]) -> None:
        """Refuse a router that needs what no request holds. `branches` are those that it reads before any call."""
        lacking = set(branches) - form.raw_encoders.keys() - {"category", "length", TEXT_HASH}
        if lacking:
            raise InputError(
                f"This router needs {listing(sorted(lacking))}, which no chat request can supply. Train one on "
                "the text, images or category, and on the answers with their log-probabilities."
            )
        self.reads_text = not _TEXT_BRANCHES.isdisjoint(branches)
        if self.reads_text and not is_one_prompt(text_columns):
            raise InputError(
                f"This router was trained on the text of {listing(text_columns)}, and a request holds only the prompt. "
                "Import again with the prompt as --text, and any answer as --answer."
            )
        self.reads_images = "image" in branches
        self.reads_category = "category" in branches
        self._rule = form.conversation_rule
        self._slots = form.image_slots
        # A log of plain prompts had its images in a separate column, so its texts did not mention them.
        self._hides_images = "image" in form.encoders and form.recipes.get("text") != Chat.name

    def _images(self, messages: Messages) -> tuple[bytes, ...]:
        """Return the images of the last message that has any, up to as many as the router reads."""
        for message in reversed(messages):
            parts = images_in(message)
            if parts:
                return tuple(map(inline_image_bytes, parts[: self._slots]))
        raise InputError("the router reads an image, and the request has none")

    def arguments(self, messages: Messages, category: str, tools: Sequence[str] = ()) -> DecideArguments:
        """Return the arguments of the request at which the router decides for this chat. `tools` are their names."""
        history = History.of(messages)
        deciding_messages = history.deciding_request(self._rule, has_tools=bool(tools))
        if len(deciding_messages) < len(history.messages):
            messages = deciding_messages
        arguments: DecideArguments = {}
        if self.reads_text:
            visible_messages = list(map(without_images, messages)) if self._hides_images else messages
            arguments["text"] = new_request(visible_messages, {}, [{"name": name} for name in tools])
        if self.reads_images:
            arguments["image"] = self._images(messages)
        if self.reads_category:
            arguments["category"] = category
        return arguments


class ChatRouter:
    """The active plan of a router, with the facts about it that serving needs."""

    def __init__(self, router: Router) -> None:
        document = router.document
        about = document.about
        active = document.active
        self.router = router
        self.reader = ChatReader(router.branches - {Answer.name}, document.form, about.columns.get("text", []))
        self.words = active.plan.words
        self.models = active.plan.models  # those that it calls, from the cheapest
        self.models_at_any_level = list(
            dict.fromkeys(model for exported in document.plans_of_active_kind for model in exported.plan.models)
        )
        # Other names for a pair's models.
        self.roles = dict(zip(("small", "large"), self.models, strict=True)) if about.pair_study else {}
        self.reference = about.reference
        self.answer_parts = document.needs.answers  # by model, the parts of its answer that the plan reads
        self.logprob_kinds = {model: facts.logprob for model, facts in about.models.items()}
        self.mean_costs = {model: facts.cost for model, facts in about.models.items()}
        self.overhead = active.overhead
        self.level_name = document.level_name  # whether its plans differ in budget or in tolerance
        self.tolerance = None if self.level_name == BUDGET else active.level  # in points
        self.is_proven = bool(active.proven)
        self.verdict = active.verdict  # None if it was not tested, and for a pair's router
        self.cautions = document.cautions
        self.conversation_rule = document.conversation_rule
        # Whether a step for a short request takes well under a millisecond: it runs no encoder's model, and no
        # predictor whose time grows with its training rows or that a user wrote.
        encoders = [document.encoders[branch] for branch in router.branches if branch in document.encoders]
        has_quick_predictor = isinstance(document.predictor, StackedRegressions) or not active.plan.stages
        self.is_quick = has_quick_predictor and all(encoder.kind == "hashing" for encoder in encoders)

    @property
    def category_caution(self) -> str:
        """A sentence on what happens to requests that name no category, for a router that reads it."""
        document = self.router.document
        figures = document.active.measured.get(WITHOUT_CATEGORY)
        if figures:
            return f"Without a category, the plan's figures on test were {figures_in_words(figures, document.about)}."
        return "Without a category, decisions differ from those that were tested."

    def at_level(self, level: Any) -> "ChatRouter":
        """Return the router at another budget or tolerance."""
        return ChatRouter(
            self.router.with_budget(level) if self.level_name == BUDGET else self.router.with_tolerance(level)
        )

    def walk_with(self, arguments: DecideArguments) -> Walk:
        """Return the steps for the arguments that `reader` made."""
        return self.router.walk(None, arguments)

    def walk(self, messages: Messages, category: str = "", tools: Sequence[str] = ()) -> Walk:
        """Yield the steps for one chat. Nothing is read before the first is asked for."""
        yield from self.walk_with(self.reader.arguments(messages, category, tools))
