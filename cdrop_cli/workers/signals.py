"""Turning Ctrl-C and SIGTERM into a request to stop at the next step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cdrop_cli.base.errors import Stopped


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Yields a test for whether a signal has come, and raises `Stopped` afterwards if one did.

    A second SIGTERM changes nothing, because Slurm sends two. A second Ctrl-C stops at once.
    """
    received: list[int] = []

    def handle(signum: int, _: object) -> None:
        if signum == signal.SIGINT and signum in received:
            raise Stopped(signum)
        received.append(signum)

    signums = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {signum: signal.signal(signum, handle) for signum in signums}
    try:
        yield lambda: bool(received)
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)
    if received:
        raise Stopped(received[0])
