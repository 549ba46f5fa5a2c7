import re
import shlex
from pathlib import Path

import pytest

from cdrop_cli.workers import crew
from tests.made_up import RESNET_PLUGIN, RGB, ROOT, SCHEDULES_PLUGIN, houses, install, write_photos

PAGES = [
    "own-function",
    "tuning",
    "recipes",
    "schedules",
    "own-data",
    "tables",
    "own-model",
    "plugins",
    "using-results",
    "statistics",
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, cdrop, tmp_path, monkeypatch):
    """Blocks run in order. One that begins `# file: NAME` is saved, and `pip` lines count as done."""
    install(tmp_path / "site", "cdrop-schedules", "cdrop_schedules", monkeypatch, SCHEDULES_PLUGIN)
    install(tmp_path / "site", "cdrop-resnet", "cdrop_resnet", monkeypatch, RESNET_PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)  # as in a notebook
    monkeypatch.setattr(crew, "_WORTH_A_PROCESS_SECONDS", float("inf"))
    write_photos(Path("photos"), RGB, side=12)
    houses(100).to_csv("houses.csv", index=False)
    names, folder, ran = {}, "", 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL):
        if saved := re.match(r"# file: (\S+)", code):
            Path(saved[1]).write_text(code)
        elif language == "python":
            exec(code, names)
            ran += 1
        elif language == "sh":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                if program == "cdrop":
                    shown = cdrop(*(folder if word == "RUN" else word for word in arguments)).stdout
                    folder = shown.partition("Run folder: ")[2].strip() or folder
                    assert "did not follow" not in shown
                    ran += 1
    assert ran >= 3


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
