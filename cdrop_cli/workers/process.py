"""What a local worker process runs first. It imports little, so that it ignores Ctrl-C before torch starts loading."""

import os
import signal
import threading
import time
from dataclasses import dataclass
from typing import Any

import psutil

from cdrop_cli.base.process import claim_process


@dataclass(frozen=True)
class QueueLink:
    queue: Any
    stop: Any
    """A semaphore, because an event has a lock that a killed worker could leave held."""

    def send(self, event: object) -> None:
        self.queue.put(event)

    def stopping(self) -> bool:
        return bool(self.stop.acquire(False))


_link: QueueLink | None = None


def start(link: QueueLink, parent: int) -> None:
    global _link
    _link = link
    serve(parent)


def serve(parent: int) -> None:
    """Make this process one that lives for another."""
    claim_process()
    # The command decides when to stop, and its workers first save.
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.SIG_IGN)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent and psutil.pid_exists(parent):
        time.sleep(0.2)
    os._exit(1)


def train(job: Any, device: str) -> Any:
    from cdrop_cli.workers.job import train_job

    assert _link is not None
    return train_job(job, device, _link)
