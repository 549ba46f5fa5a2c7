"""Where text goes: results to standard output; notes and errors to standard error."""

import io
import logging
import signal
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec

import typer

from cdrop_cli.base.errors import InputError, Stopped

if TYPE_CHECKING:
    from cdrop_cli.render.table import Table

P = ParamSpec("P")
PIPED_WIDTH = 120


def note(text: str) -> None:
    print(text, file=sys.stderr)  # looked up now, because the progress display redirects it


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def _write_utf8() -> None:
    """Redirected output otherwise has the system's encoding, which on Windows lacks θ and the tables' lines."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def guarded(command: Callable[P, None]) -> Callable[P, None]:
    """Turn what a command raises into one line and an exit status."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        _write_utf8()
        logger, handler = logging.getLogger("cdrop_cli"), _Notes()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            command(*args, **kwargs)
        except InputError as error:
            note(f"error: {error}")
            raise typer.Exit(2) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            note(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
            raise typer.Exit(2 if isinstance(error, PermissionError | FileNotFoundError) else 1) from None
        except KeyboardInterrupt as stop:
            signum = stop.signum if isinstance(stop, Stopped) else signal.SIGINT
            if signum == signal.SIGTERM:
                signal.signal(signum, signal.SIG_IGN)  # a second one must not cut the exit short
            note(str(stop) or "Stopped.")
            raise typer.Exit(128 + signum) from None
        finally:
            logger.removeHandler(handler)
            logger.propagate = True

    return run


def print_tables(tables: Iterable["Table"], out: Path | None = None) -> None:
    import os

    from rich.console import Console

    from cdrop_cli.render.text import to_terminal

    on_screen = out is None and (sys.stdout.isatty() or "COLUMNS" in os.environ)
    text = io.StringIO()
    console = Console(file=text if out else None, width=None if on_screen else PIPED_WIDTH, highlight=False)
    for part in to_terminal(list(tables), console.width):
        console.print(part)
    if out:
        deliver(text.getvalue(), out)


def deliver(content: str | bytes, out: Path | None) -> None:
    """Text to standard output, or anything to a file."""
    from cdrop_cli.base.atomic import write_atomically

    if out is None:
        typer.echo(content, nl=False)
        return
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file")
    out.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if out.exists() and not out.is_file():  # such as /dev/stdout, which must not be replaced
        out.write_bytes(data)
    else:
        write_atomically(out.resolve(), data)
    note(f"Wrote {out}")
