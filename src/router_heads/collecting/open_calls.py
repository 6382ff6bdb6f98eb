"""What was set aside for the calls that a kill left open. They may have been billed, so they count towards the cap."""

from pathlib import Path

from router_heads.errors import InputError
from router_heads.storage.atomic import write_file


class OpenCalls:
    """The amount lies in a hidden file beside the `journal`, and goes with it."""

    def __init__(self, journal: Path) -> None:
        self._path = journal.with_name(f".{journal.name}.unbilled")
        if not journal.exists():
            self._path.unlink(missing_ok=True)
        try:
            self.lost = float(self._path.read_text()) if self._path.exists() else 0.0
        except ValueError:
            raise InputError(f"{self._path} should hold an amount. Delete it.") from None
        self._is_saved = True

    def scale(self, factor: float) -> None:
        """Follow a correction of the prices. The file changes only with `save_scaled`."""
        self.lost *= factor
        self._is_saved = factor == 1

    def save_scaled(self) -> None:
        if not self._is_saved:
            self.note(0)
            self._is_saved = True

    def note(self, set_aside: float) -> None:
        total = self.lost + set_aside
        if total:
            write_file(self._path, repr(total))
        else:
            self._path.unlink(missing_ok=True)
