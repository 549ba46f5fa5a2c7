import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli.base.hints import HOMES, for_unknown_key
from cdrop_cli.recipe.expand import expand
from cdrop_cli.recipe.files import read_recipe
from cdrop_cli.recipe.overrides import read_override
from cdrop_cli.registry.discovery import load_registry


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train quickstart --set model.dropout=0.3", "to drop 30%, write retain.fc=0.7"),
        ("train quickstart --set dropout=20%", "write retain.fc=0.8"),
        ("train quickstart --set model.keep_prob=0.8", "write retain.fc=0.8"),
        ("train quickstart --set model.attn_drop=0.1", "write retain.attention=0.9"),
        ("train quickstart --set model.dropout=0", "write schedule=none"),
        ("sweep quickstart --set sweep.grid.model.dropout=0.1,0.3", "write retain.fc=0.9"),
        ("train quickstart --set retain=0.7", "write retain.fc=0.7"),
        ("train quickstart --set retain.input=80", "write retain.input=0.8"),
        ("train quickstart train.steps=5", "write --set train.steps=5"),
        ("sweep quickstart --set train.steps=5 sweep.seeds=2", "write --set sweep.seeds=2"),
        ("sweep quickstart --set train.steps=5,sweep.seeds=2", "write --set train.steps=5 --set sweep.seeds=2"),
        ("train quickstart svhn", "one recipe"),
        ("train quickstart --set steps=5", "did you mean train.steps?"),
        ("train quickstart --set train.lr=0.1", "did you mean optimizer.lr?"),
        ("train quickstart --set train.device=cpu", "--device"),
        ("train quickstart --set model=cnn1 --set model.layers=3", "choose from"),
        ("train quickstart --set schedule=cosine", "choose from"),
        ("train quickstart --set dataset.features=resnet18 --set augment=flip", "error: quickstart: augment needs"),
    ],
)
def test_an_error_points_the_way(cdrop, arguments, message):
    result = cdrop(*shlex.split(arguments), status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_a_recipes_own_dropout_key_points_to_retain_too(cdrop, tiny):
    assert "retain.fc=0.75" in cdrop("train", tiny(model={"name": "mlp", "dropout": 0.25}), status=2).stderr


def test_a_recipes_name_may_hold_an_equals_sign(cdrop, tiny):
    assert cdrop("train", tiny("lr=0.01")).stdout.startswith("lr=0.01: ")


@pytest.mark.parametrize("key", sorted(set(HOMES.values())))
def test_every_key_that_a_hint_names_exists(key):
    (request,) = expand(read_recipe("quickstart"), [(key, None)], load_registry(), sweep=False)
    section, _, option = key.partition(".")
    assert option in (request.settings.document() | {"sweep": request.recipe.document["sweep"]})[section]


@given(st.integers(1, 999))
def test_the_retain_offered_drops_what_was_asked_for(thousandths):
    hint = for_unknown_key("model", "dropout", thousandths / 1000)
    assert read_override(re.search(r"write (\S+)", hint)[1]) == ("retain.fc", (1000 - thousandths) / 1000)


def test_what_is_not_a_recipe_points_to_what_is(cdrop, tiny):
    assert "did you mean tiny.yaml?" in cdrop("sweep", tiny().stem, status=2).stderr
    assert "retain" in cdrop("sweep", tiny(dropout=0.3), status=2).stderr
    tiny().write_text("area,price\n50,100\n")
    assert "`cdrop tune`" in cdrop("sweep", "tiny.yaml", status=2).stderr
