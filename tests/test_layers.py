import re
from graphlib import TopologicalSorter

from tests.made_up import ROOT


def test_no_two_packages_import_each_other():
    imports = {}
    for file in (ROOT / "cdrop_cli").rglob("*.py"):
        package = file.relative_to(ROOT / "cdrop_cli").parts[0].removesuffix(".py")
        # The built-in plugin is the registry's way in, and reaches models and data only when a hook is called.
        if package not in ("__init__", "builtin"):
            used = set(re.findall(r"from cdrop_cli\.(\w+)", file.read_text()))
            imports.setdefault(package, set()).update(used - {package})
    assert list(TopologicalSorter(imports).static_order())[-1] == "__main__"
    assert not imports["engine"] & {"store", "sweep", "report"} and not imports["report"] & {"engine", "sweep", "data"}
