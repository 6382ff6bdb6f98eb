"""A run's `settings.json`: all that is needed to make its network and its score again."""

from dataclasses import dataclass

from router_heads.runs.component import Arguments
from router_heads.runs.settings import HeadSettings
from router_heads.storage.typed import optional


@dataclass(frozen=True)
class StoredClass:
    target: str
    parameters: Arguments
    source: str | None  # a digest, if the class is a user's


@dataclass(frozen=True)
class StoredObjective:
    name: str
    target: str
    parameters: Arguments
    source: str | None


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    pair: str
    seed: int
    objective: StoredObjective
    # These two have their group's keys, and a `StoredClass`'s where the class or its arguments are not the default.
    head: Arguments
    optimizer: Arguments
    scheduler: StoredClass | None = optional()
    trainer: Arguments
    pool: str | None = optional()  # with `fold`, of a direct router
    fold: str | None = optional()
    callbacks: list[StoredClass] | None = optional()

    @property
    def head_class(self) -> StoredClass | None:
        """None for the paper's head."""
        if "target" not in self.head:
            return None
        return StoredClass(self.head["target"], self.head["parameters"], self.head["source"])

    @property
    def head_settings(self) -> HeadSettings:
        config = {key: value for key, value in self.head.items() if key not in ("target", "parameters", "source")}
        if self.head_class:
            config |= {"_target_": self.head_class.target, **self.head_class.parameters}
        return HeadSettings.of(config)
