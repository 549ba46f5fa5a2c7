import re

from benchmarks.results import PAGE, rebuilt
from tests.made_up import ROOT


def test_the_published_tables_follow_from_the_stored_runs():
    page = PAGE.read_text("utf-8")
    emptied = re.sub(r"(<!-- cdrop report .*? -->\n).*?(<!-- end -->)", r"\1\2", page, flags=re.DOTALL)
    assert rebuilt(emptied, figures=False) == page
    assert "Left out" not in page
    studies = {folder.name for folder in (ROOT / "results").iterdir() if folder.is_dir()}
    assert studies == set(re.findall(r"results/([\w-]+)", " ".join(re.findall("<!-- .* -->", page))))


def test_the_stored_runs_stay_small():
    files = [file for file in (ROOT / "results").rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 15_000_000
    assert not [file for file in files if file.suffix == ".safetensors"]
