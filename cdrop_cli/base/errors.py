"""The error that bad input raises, and the wording that such errors share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave cannot be used. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not a `what`, offering the nearest name or else all of them."""
    names, typed = list(known), str(name)[:80]
    if nearest := get_close_matches(typed.lower(), names, n=1, cutoff=0.65):
        return f"unknown {what} {typed!r}; did you mean {nearest[0]!r}?"
    return f"unknown {what} {typed!r}; " + (f"choose from {', '.join(names[:30])}" if names else "there are none")


def describe(error: BaseException) -> str:
    """Someone else's exception, in one line."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    if isinstance(error, InputError):
        return first_line
    return f"{type(error).__name__}: {first_line[:300]}".removesuffix(": ")


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(f'{purpose} needs the {extra} extra: in cdrop\'s folder, run pip install ".[{extra}]"')


class Stopped(KeyboardInterrupt):
    """A signal stopped the work, which was saved first."""

    def __init__(self, signum: int) -> None:
        super().__init__("Stopped; the same command resumes.")
        self.signum = signum
