"""Lets a pure function keep its results for the length of one block of work."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np

from router_heads.storage.digests import digest

_Argument = TypeVar("_Argument", str, np.ndarray)
_Result = TypeVar("_Result")


class Memoised(Generic[_Argument, _Result]):
    """A pure function of one text or array, which keeps its results while a `remembering()` block runs.

    Outside such a block it keeps nothing, so a server holds on to none of its clients' texts. Once it has `most`
    results it adds no more: a search reads its rows in the same order each time, so dropping the oldest would gain
    nothing.
    """

    def __init__(self, function: Callable[[_Argument], _Result], most: int) -> None:
        self._function: Callable[[_Argument], _Result] = function
        self._most = most
        self._results: dict[Hashable, _Result] | None = None

    def __call__(self, argument: _Argument) -> _Result:
        results = self._results
        if results is None:
            return self._function(argument)
        key = argument if isinstance(argument, str) else (argument.shape, digest(argument.tobytes()))
        if key in results:
            return results[key]
        result = self._function(argument)
        if len(results) < self._most:
            results[key] = result
        return result

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Keep the results until the outermost of these blocks ends."""
        if self._results is not None:
            yield
            return
        self._results = {}
        try:
            yield
        finally:
            self._results = None
