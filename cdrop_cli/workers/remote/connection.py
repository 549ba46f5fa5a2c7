"""The line to a Dask scheduler. No wait on it outlasts the scheduler."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from distributed import Client

from cdrop_cli.base.errors import InputError, describe

T = TypeVar("T")
CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 30.0
_CLOSE_SECONDS = 2.0
_dask_log = logging.getLogger("distributed.client")


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--cluster: no Dask scheduler answers at {address} ({describe(error)})") from None
        _dask_log.addFilter(self._is_connected)

    def _is_connected(self, record: logging.LogRecord | None = None) -> bool:
        """As a filter, it hides the tracebacks that Dask logs while it looks for a lost scheduler."""
        return self.client.status == "running"

    def lost(self, how: str) -> ConnectionError:
        return ConnectionError(f"the Dask cluster at {self.address} {how}; the same command resumes")

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Run this in the client's own thread, where its methods can be awaited."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)

    def threads(self) -> dict[str, int]:
        """By worker. This is also how a scheduler is found to be gone."""

        async def ask() -> dict[str, int]:
            return await asyncio.wait_for(self.client.nthreads(), ANSWER_SECONDS)

        self._require_scheduler()
        answer = self.start(ask())
        try:
            while not wait([answer], 0.05).done:
                self._require_scheduler()
            return answer.result()
        except TimeoutError:
            raise self.lost(f"has not answered for {ANSWER_SECONDS:.0f} seconds") from None
        except (OSError, RuntimeError):
            raise self.lost("has lost its scheduler") from None

    def _require_scheduler(self) -> None:
        if not self._is_connected():
            raise self.lost("has lost its scheduler")

    def ask_workers(
        self, function: Callable[..., Any], *arguments: object, seconds: float | None = None
    ) -> Future[dict[str, Any]]:
        """Each worker's answer, or what it raised. This takes none of a worker's threads, so a busy one answers too."""

        async def ask() -> dict[str, Any]:
            return await asyncio.wait_for(self.client.run(function, *arguments, on_error="return"), seconds)

        return self.start(ask())

    def close(self) -> None:
        with suppress(TimeoutError):
            self.client.close(timeout=_CLOSE_SECONDS)
        _dask_log.removeFilter(self._is_connected)
