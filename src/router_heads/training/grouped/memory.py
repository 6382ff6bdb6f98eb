"""Room on the heap for a group's temporaries, with no change to the allocator's settings.

glibc returns the free top of its heap to the system, and faulting it in again costs up to a fifth of every step. It
cannot return what lies below a live block.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_BLOCK_BYTES = 16 << 20
_BLOCKS = 24


@contextmanager
def room_for_temporaries() -> Iterator[None]:
    """The blocks are never written to, so only the pages that training uses become real memory."""
    np.empty(31 << 20, np.uint8)  # once glibc has seen so large a block freed, it takes smaller ones from the heap
    highest = max([np.empty(_BLOCK_BYTES, np.uint8) for _ in range(_BLOCKS)], key=lambda block: block.ctypes.data)
    try:
        yield
    finally:
        del highest
