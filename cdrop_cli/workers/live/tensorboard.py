"""The plugin behind `--tensorboard`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from cdrop_cli.registry.hooks import CurveWriter, RunInfo, hookimpl

_EVENTS = "events.out.tfevents.*.cdrop"


def _append(file: Path, *events: Event) -> None:
    """A `SummaryWriter` would keep a thread for each run, and a cluster trains thousands at once."""
    with file.open("ab") as opened:
        for event in events:
            event.wall_time = time.time()
            RecordWriter(opened).write(event.SerializeToString())


class TensorBoardCurves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @hookimpl
    @contextmanager
    def cdrop_curves(self, run: RunInfo) -> Iterator[CurveWriter]:
        folder, score = self._folder / run.name, run.score.name
        tags = {"loss": "loss/train", "val_loss": "loss/val", "val": f"{score}/val", "test": f"{score}/test"}
        folder.mkdir(parents=True, exist_ok=True)
        # The whole curve follows, so what an earlier command wrote goes. START tells an open TensorBoard the same.
        for earlier in folder.glob(_EVENTS):
            earlier.unlink(missing_ok=True)
        file = folder / _EVENTS.replace("*", str(time.time_ns()))
        _append(file, Event(file_version="brain.Event:2"), Event(session_log=SessionLog(status=SessionLog.START)))

        def write(step: int, values: Mapping[str, float]) -> None:
            scalars = [Summary.Value(tag=tags.get(name, name), simple_value=value) for name, value in values.items()]
            _append(file, Event(step=step, summary=Summary(value=scalars)))

        yield write

    @hookimpl
    def cdrop_stored_curves(self, run: RunInfo) -> AbstractContextManager[CurveWriter]:
        return self.cdrop_curves(run)
