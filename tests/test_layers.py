import ast
import re
from collections import Counter

from tests.made_up import ROOT

SOURCE = ROOT / "cdrop_cli"
LAYERS = [
    "base",
    "objectives",
    "registry",
    "recipe",
    "dropout",
    "models",
    "data",
    "engine",
    "store",
    "analysis",
    "render",
    "study",
    "workers",
    "tuning",
    "api",
    "cli",
]


def imported_by(package):
    files = [SOURCE / f"{package}.py"] if package == "api" else (SOURCE / package).rglob("*.py")
    # The built-in plugin is the registry's way in, and reaches models and data only when a hook is called.
    texts = (file.read_text("utf-8") for file in files if file.name != "builtin.py")
    return {used for text in texts for used in re.findall(r"from cdrop_cli\.(\w+)", text)}


def test_imports_point_one_way():
    assert {path.stem for path in SOURCE.iterdir() if not path.name.startswith(("_", "py."))} == set(LAYERS)
    for place, package in enumerate(LAYERS):
        assert imported_by(package) <= set(LAYERS[: place + 1]), package
    assert not (imported_by("analysis") | imported_by("render")) & {"engine", "models", "data"}


def test_no_package_outgrows_one_look():
    assert max(Counter(file.parent for file in SOURCE.rglob("[a-z]*.py")).values()) <= 16


def test_a_class_name_has_one_meaning():
    trees = (ast.parse(file.read_text("utf-8")) for file in SOURCE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == ["DropoutCallback"]
