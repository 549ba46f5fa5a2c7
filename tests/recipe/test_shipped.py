import pytest

from cdrop_cli.api import finish_sweep, plan_sweep
from cdrop_cli.recipe.expand import expand
from cdrop_cli.recipe.files import read_recipe, shipped
from cdrop_cli.registry.discovery import load_registry
from tests.made_up import RESNET_PLUGIN, install, write_every_standard_set

RUNS = {
    **dict.fromkeys(["mnist-mlp", "mnist-cnn", "cifar10", "cifar100", "caltech101", "caltech256"], 40),
    **{"double-mnist": 80, "svhn": 80, "double-mnist-switch": 15},
    **{"emnist-baseline": 300, "emnist-dropout": 108, "emnist-rate": 27, "emnist-width": 24, "emnist-optimizers": 54},
    **{"emnist-optimizer-search": 96, "emnist-batchnorm": 108, "emnist-cnn": 72},
    **{"quickstart": 32, "cifar10-modern": 20, "cifar10-vit": 40, "tuned-mnist": 360, "mnist-schedules": 80},
    **{"shakespeare": 12, "shakespeare-small": 12, "svhn-pixels": 60, "svhn-pixels-small": 24, "mnist-vit": 20},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_every_standard_set(folder := tmp_path_factory.mktemp("data"))
    (folder / "text").mkdir()
    (folder / "text/shakespeare.txt").write_text(" ".join(map(str, range(2500))))
    return folder


def test_every_shipped_recipe_is_tested():
    assert set(shipped()) == set(RUNS) and len(RUNS) == 27


@pytest.mark.parametrize("name", RUNS)
def test_recipe_expands_and_trains(name, data, tmp_path, monkeypatch):
    install(tmp_path / "site", "cdrop-resnet", "cdrop_resnet", monkeypatch, RESNET_PLUGIN)
    assert f"cdrop sweep {name}" in shipped()[name].read_text().splitlines()[0]
    arms = expand(read_recipe(f"recipes/{name}.yaml"), [], load_registry(), sweep=True)
    assert sum(len(arm.seeds) for arm in arms) == RUNS[name]

    shrunken = {"train.steps": 2, "train.batch_size": 4, "dataset.train_size": 20, "dataset.test_size": 6}
    shrunken |= {"dataset.val_size": 4} | ({"dataset.image_size": 16} if "caltech" in name else {})
    shrunken |= {"dataset.context": 16} if "shakespeare" in name else {}
    (run,) = finish_sweep(plan_sweep([name], shrunken, data_dir=data, device="cpu", single=True))
    assert (run.status, run.record.result.steps) == ("done", 2)
