"""JSON files whose first line holds the format version and a checksum of the rest."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cdrop_cli.base.atomic import write_atomically
from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError

FORMAT = 2
_FIRST_LINE = re.compile(rb'\{"format": (\d{1,9}), "checksum": "(\w+)",\r?\n')
Model = TypeVar("Model", bound=BaseModel)


class Damaged(InputError):
    """A stored file is not as it was written."""


class NewerFormat(InputError):
    """A stored file comes from a later release."""


def write_document(path: Path, document: BaseModel) -> None:
    body = document.model_dump_json().encode().removeprefix(b"{")
    write_atomically(path, f'{{"format": {FORMAT}, "checksum": "{digest(body)}",\n'.encode() + body + b"\n")


def read_document(path: Path, model: type[Model], from_format_1: Callable[[Any], Any]) -> Model:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror}") from None
    head = _FIRST_LINE.match(content)
    if head and int(head[1]) > FORMAT:
        raise NewerFormat(f"{path} has format {int(head[1])}; this cdrop reads up to {FORMAT}, so upgrade it")
    if not head or digest(content[head.end() :].rstrip()) != head[2].decode():
        raise Damaged(f"{path} is damaged: it does not match its checksum")
    try:
        if int(head[1]) == 1:
            return model.model_validate(from_format_1(json.loads(content)))
        return model.model_validate_json(content)
    except ValidationError as error:
        raise Damaged(f"{path} is damaged: {error.errors()[0]['msg']}") from None
    except (LookupError, ValueError):
        raise Damaged(f"{path} is damaged: it is not in the format that it names") from None
