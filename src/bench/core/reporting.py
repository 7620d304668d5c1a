"""How the parts of a trial speak to its journal."""

from typing import Any, NoReturn, Protocol


class Reporting(Protocol):
    def metrics(self, **values: float) -> None: ...

    def params(self, values: dict[str, Any]) -> None:
        """Record settings that were decided as the trial ran."""

    def warn(self, code: str, message: str) -> None: ...

    def tick(self) -> None:
        """Show that slow work outside the window has not hung."""

    def fail(self, reason: str) -> NoReturn:
        """End the trial at once, from any thread, where an exception would not get through."""
