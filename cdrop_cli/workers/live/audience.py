"""Passing runs' curves to the plugins that listen. Whatever a plugin raises costs its curves, and nothing else."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from pathlib import Path

from pluggy import HookImpl

from cdrop_cli.base.errors import InputError, describe, missing_extra
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.registry.hooks import CurveWriter
from cdrop_cli.store.records import Result
from cdrop_cli.study.runs import Run
from cdrop_cli.workers.job import Evaluation
from cdrop_cli.workers.live.names import run_info

_MEASURES = ("loss", "val", "val_loss", "test")
"""In the order of an `Evaluation`."""
log = logging.getLogger(__name__)


def _tensorboard(folder: Path) -> object:
    try:
        from cdrop_cli.workers.live.tensorboard import TensorBoardCurves
    except ImportError:
        raise missing_extra("--tensorboard", "tensorboard") from None
    if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"--tensorboard: {blocker} is a file, not a folder")
    return TensorBoardCurves(folder.absolute())


class _Feed:
    """One run's curves on their way to each listener. It passes a point on once, however often that is sent."""

    def __init__(self, run: Run, hooks: Sequence[HookImpl], complain: Callable[[str, BaseException], None]) -> None:
        self._run, self._unopened, self._complain = run, list(hooks), complain
        self._writers: dict[str, CurveWriter] = {}
        self._opened: dict[str, ExitStack] = {}
        self._last_step: dict[str, int] = {}

    @contextmanager
    def _guarding(self, plugin: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._writers.pop(plugin, None)
            self._complain(plugin, error)

    def _open(self) -> None:
        while self._unopened:
            hook, run = self._unopened.pop(), run_info(self._run)
            with self._guarding(hook.plugin_name):
                if (context := hook.function(*(run for _ in hook.argnames))) is not None:
                    stack = self._opened[hook.plugin_name] = ExitStack()
                    self._writers[hook.plugin_name] = stack.enter_context(context)  # type: ignore[arg-type]

    def write(self, step: int, values: Mapping[str, float | None]) -> None:
        new = {
            name: value for name, value in values.items() if value is not None and step > self._last_step.get(name, -1)
        }
        if self._run.settings.dataset.blind:  # its test split is a stand-in
            new.pop("test", None)
        if not new:
            return
        self._last_step |= dict.fromkeys(new, step)
        self._open()
        for plugin, writer in list(self._writers.items()):
            with self._guarding(plugin):
                writer(step, dict(new))

    def write_rest(self, result: Result) -> None:
        for step in sorted({step for curve in result.logged.values() for step in curve}):
            self.write(step, {name: curve.get(step) for name, curve in result.logged.items()})
        curves = result.curves
        for step, *values in zip_longest(curves.step, *(getattr(curves, name) for name in _MEASURES)):
            self.write(step, dict(zip(_MEASURES, values, strict=True)))

    def close(self) -> None:
        for plugin, stack in self._opened.items():
            with self._guarding(plugin):
                stack.close()


class Audience:
    def __init__(self, registry: Registry, tensorboard: Path | None = None) -> None:
        hooks = registry.hooks_with({"--tensorboard": _tensorboard(tensorboard)} if tensorboard else {})
        self._live, self._stored = hooks.cdrop_curves.get_hookimpls(), hooks.cdrop_stored_curves.get_hookimpls()
        self._feeds: dict[str, _Feed] = {}
        self._told: set[str] = set()
        self._broken: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return bool(self._live)

    def _complain(self, plugin: str, error: BaseException) -> None:
        if plugin not in self._broken:
            self._broken.add(plugin)
            log.warning("The curves of %s will be incomplete, but training goes on: %s", plugin, describe(error))

    def replay(self, finished: Iterable[tuple[Run, Result]]) -> None:
        """For runs that need no training. They are not read unless a plugin wants them."""
        for run, result in finished if self._stored else ():
            if run.id not in self._told:
                self._feeds[run.id] = _Feed(run, self._stored, self._complain)
                self.finish(run.id, result)

    def expect(self, runs: Iterable[Run]) -> None:
        """They are about to train. One that starts again, after its worker died, keeps its feed."""
        for run in runs if self._live else ():
            self._feeds.setdefault(run.id, _Feed(run, self._live, self._complain))

    def hear(self, evaluations: Iterable[Evaluation]) -> None:
        for run_id, step, *values in evaluations:
            if feed := self._feeds.get(run_id):
                feed.write(step, dict(zip(_MEASURES, values, strict=True)))

    def finish(self, run_id: str, result: Result) -> None:
        """A result can overtake its last evaluations on the way from a worker, so they are taken from it."""
        if feed := self._feeds.get(run_id):
            feed.write_rest(result)
            self._feeds.pop(run_id).close()
            self._told.add(run_id)

    def close(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1].close()
