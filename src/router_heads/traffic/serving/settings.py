"""What an operator tells the server. Each field is a flag of `router-heads serve`."""

import re
from dataclasses import dataclass
from pathlib import Path

from router_heads.errors import InputError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")


@dataclass(frozen=True)
class ServeSettings:
    """The checked flags of `router-heads serve`."""

    host: str
    port: int
    key_env: str | None
    no_key: bool
    log: Path | None
    log_text: bool
    shadow: float
    shadow_cap: int
    shadow_reference: bool
    canary: float | None
    proven: bool | None
    max_body_mb: float
    max_requests: int
    threads: int
    encoder: str | None
    image_encoder: str | None
    max_conversations: int
    escalate_unusable: bool
    allow_provider_tools: bool
    allow_origin: list[str]

    def __post_init__(self) -> None:
        if not 0 <= self.port < 1 << 16:
            raise InputError(f"--port takes a number from 0 to 65535; got {self.port}.")
        if not 0 <= self.shadow <= 1:
            raise InputError(f"--shadow takes a share from 0 to 1, such as 0.05; got {self.shadow}.")
        if self.canary is not None and not 0 <= self.canary <= 1:
            raise InputError(f"--canary takes a share from 0 to 1, such as 0.1; got {self.canary}.")
        if self.shadow_reference and not self.shadow:
            raise InputError("--shadow-reference only says which model --shadow asks. Add --shadow SHARE.")
        if (self.shadow or self.log_text) and self.log is None:
            raise InputError("--shadow and --log-text write to the log. Add --log FILE.")
        for origin in self.allow_origin:
            if not _ORIGIN.fullmatch(origin):
                raise InputError(
                    "--allow-origin takes a page's origin as its browser sends it, in lower case and with no path, "
                    f"such as http://localhost:3000; got {origin!r}."
                )
        for name in ("shadow_cap", "max_body_mb", "max_requests", "max_conversations", "threads"):
            if not 0 < getattr(self, name) < 1e9:
                raise InputError(f"--{name.replace('_', '-')} must be above 0; got {getattr(self, name)}.")

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * (1 << 20))
