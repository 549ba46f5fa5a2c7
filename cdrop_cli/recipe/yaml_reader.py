"""YAML without YAML 1.1's surprises: `1e-4` is a number, while `no`, `1:5` and `2024-01-01` stay text."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from cdrop_cli.base.errors import InputError

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_VALUES = 20_000
_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's own way to start afresh
    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


for _name, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))  # 010 is ten, not octal


def _check_tree(root: yaml.Node) -> None:
    """Walk the document with its aliases expanded, but no further than the limits."""
    pending, values = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        values += 1
        if values + len(pending) > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"expands past the limit of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep")
        if node.tag.removeprefix(_TAG) not in (*_SCALARS, "str", "seq", "map"):
            raise InputError(f"line {node.start_mark.line + 1}: the tag {node.tag} has no meaning in a recipe")
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen: set[Hashable] = set()
            for key, value in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"line {line}: a key must be a name")
                if key.value in seen:
                    raise InputError(f"line {line}: the key {key.value!r} is written twice")
                seen.add(key.value)
                if key.tag != _TAG + "merge":
                    key.tag = _TAG + "str"  # a module's name may be a number
                pending.append((value, depth + 1))


def read_yaml(text: bytes | str) -> Any:
    """One YAML document as plain lists, mappings and scalars."""
    if len(text) > MAX_BYTES:
        raise InputError(f"longer than the limit of {MAX_BYTES:,} bytes")
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_tree(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            hint += "; the file has a non-breaking space, which YAML does not take for a space"
        if "escape" in str(error.problem) or "alias" in f"{error.context} {error.problem}":
            hint += "; put a pattern in single quotes"
        raise InputError(f"{line}{error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not UTF-8 text: {str(error).splitlines()[0]}") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:  # a tag that misfits its value
        raise InputError(f"a value cannot be read: {error!s:.80}") from None
