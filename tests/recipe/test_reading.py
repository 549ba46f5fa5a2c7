from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli import InputError
from cdrop_cli.recipe.expand import expand
from cdrop_cli.recipe.files import RecipeFile, read_recipe
from cdrop_cli.recipe.overrides import read_override
from cdrop_cli.registry.discovery import load_registry

BASE = "dataset: svhn\nmodel: mlp\n"


def arms(text=BASE, *overrides, sweep=False):
    Path("r.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return expand(read_recipe("r.yaml"), list(map(read_override, overrides)), load_registry(), sweep=sweep)


def settings(*arguments):
    return arms(*arguments)[0].settings


def test_defaults_are_the_first_studys():
    found = settings()
    assert (found.optimizer.lr, found.optimizer.betas, found.train.batch_size) == (1e-4, (0.95, 0.999), 128)
    assert [(arm.label, len(arm.seeds)) for arm in arms(sweep=True)] == [
        (name, 10) for name in ("none", "constant", "anti", "curriculum")
    ]


def test_exponents_are_numbers_in_files_and_overrides():
    in_file = settings(BASE + "optimizer: {lr: 1e-3}\ntrain: {steps: 1e3, seed: 010}")
    assert in_file == settings(BASE, "optimizer.lr=1e-3", "train.steps=1e3", "train.seed=10")
    assert (in_file.optimizer.lr, in_file.train.steps, in_file.train.seed) == (0.001, 1000, 10)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BASE.encode(),
        BASE.replace("\n", "\r\n"),
        BASE.encode("utf-16"),
        "dataset: SVHN\nmodel: {name: MLP}",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved):
    assert settings(saved) == settings()


BOMB = "a: &a [1,1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 10}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "sweep: {seeds: 1:5}", "sweep.seeds"),
        (BASE + "sweep: {seeds: true}", "sweep.seeds"),
        (BASE + "sweep: {seeds: [1, 1]}", "twice"),
        (BASE + "optimizer: {lr: no}", "optimizer.lr"),
        (BASE + "optimizer: {lr: true}", "optimizer.lr"),
        (BASE + "optimizer: {lr: .nan}", "optimizer.lr"),
        (BASE + "optimizer: {name: sgd, betas: [0.9, 0.9]}", "optimizer.betas"),
        (BASE + "retain: {fc: 0}", "retain.fc"),
        (BASE + "train: {epochs: -1}", "train.epochs"),
        (BASE + "train: {epochs: 1, steps: 5}", "not both"),
        (BASE + "model: cnn1", "line 3: the key 'model' is written twice"),
        (BASE + "schedule: curiculum", "did you mean 'curriculum'"),
        (BASE + "schedule: {name: poly, degre: 3}", "did you mean 'degree'"),
        (BASE + "schedule: {name: switch, at: 0.25}", "25%"),
        (BASE + "optimzer: adam", "did you mean 'optimizer'"),
        (BASE + "report: {metric: top-10}", "did you mean 'top10'"),
        (BASE + "train:\n  steps:\xa05\n  seed: 1", "non-breaking space"),
        (BASE + "train:\n\tsteps: 5", "not tabs"),
        (BASE + "train: !!python/object:os.system x", "tag"),
        (BASE + "sweep: {grid: {train.seed: [1]}}", "sweep.seeds"),
        ("dataset: svhn\nmodel: {name: mlp, activation: rellu}", "did you mean 'relu'"),
        ("dataset: {name: svhn, train_size: 0.5}\nmodel: mlp", "dataset.train_size"),
        ("dataset: svhn", "model: a name is required"),
        ("", "is empty"),
        ("- a", "is a list"),
        (BOMB, "limit of 20,000 values"),
        ("a: &a [*a]", "limit"),
        ("[" * 500, "20 deep"),
        ("#" * 200_000, "100,000 bytes"),
        (
            BASE + f"sweep: {{grid: {{model.width: {list(range(1, 999))}, model.depth: {list(range(99))}}}}}",
            "limit is 10,000",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_recipe_is_refused_naming_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        arms(text, sweep=True)


def test_overrides():
    with_gamma = (
        BASE + "schedule: {name: curriculum, gamma: 0.1}\ntrain: {epochs: 3}\noptimizer: {lr: 0.5, betas: [0, 0]}"
    )
    assert settings(with_gamma, "schedule=switch").schedule.options == {"at": "25%"}
    assert settings(with_gamma, "schedule.name=anti").schedule.options == {"gamma": None}
    assert settings(with_gamma, "train.steps=7").train.epochs is None
    assert settings(with_gamma, "train.steps=7", "train.epochs=2").train.steps is None
    assert settings(with_gamma, "optimizer.name=sgd").optimizer.lr == 0.5
    assert settings(with_gamma, "optimizer.betas=0.1,0.2").optimizer.betas == (0.1, 0.2)
    assert arms(BASE, "sweep.seeds=1,2,3", sweep=True)[0].seeds == (1, 2, 3)


def test_a_path_is_relative_to_where_it_was_written(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/r.yaml").write_text("dataset: {name: npz, path: a.npz}\nmodel: mlp")
    for overrides, expected in (([], "sub/a.npz"), ([read_override("dataset.path=x=1,2.npz")], "x=1,2.npz")):
        (arm,) = expand(read_recipe("sub/r.yaml"), overrides, load_registry(), sweep=False)
        assert arm.settings.dataset.source.options["path"] == str(tmp_path / expected)


GRID = """sweep:
  schedules: [constant]
  grid:
    optimizer: [{name: sgd, lr: 0.1}, {name: adam, lr: 0.2}]
    retain.input, retain.fc: [0.9, 0.7]
"""


def test_a_grid_moves_keys_together():
    cells = [(arm.settings.optimizer.lr, arm.settings.retain) for arm in arms(BASE + GRID, sweep=True)]
    assert cells == [(lr, {"input": kept, "fc": kept}) for lr in (0.1, 0.2) for kept in (0.9, 0.7)]


def test_an_override_is_never_lost_under_a_grid():
    assert {arm.settings.optimizer.lr for arm in arms(BASE + GRID, "optimizer.lr=0.3", sweep=True)} == {0.3}
    assert [arm.settings.retain for arm in arms(BASE + GRID, "retain.fc=0.5", "optimizer=rmsprop", sweep=True)] == [
        {"fc": 0.5, "input": kept} for kept in (0.9, 0.7)
    ]


def test_a_grid_over_a_schedule_option_moves_the_schedules_that_have_it():
    found = arms(BASE, "sweep.schedules=constant,poly", "sweep.grid.schedule.degree=1,3", sweep=True)
    assert [arm.settings.schedule.options.get("degree") for arm in found] == [None, 1, None, 3]


VOCABULARY = """dataset model name mlp digits train steps epochs sweep seeds grid schedules retain fc optimizer lr
schedule poly until report metric path augment model.width val_size 1 -1 1e400 .nan true null 5% 2ep *a &a << !!int ?"""
WORDS = st.sampled_from(VOCABULARY.split())
VALUES = st.recursive(
    WORDS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(WORDS, inner, max_size=3).map(
            lambda pairs: "{" + ", ".join(map(": ".join, pairs.items())) + "}"
        )
    ),
    max_leaves=6,
)


def assert_result_or_one_line(*arguments):
    try:
        assert arms(*arguments, sweep=True)
    except InputError as error:
        assert str(error) and "\n" not in str(error)


@given(st.binary(max_size=60) | st.text(max_size=60).map(str.encode))
def test_any_bytes_give_a_recipe_or_one_line(content):
    assert_result_or_one_line(content)


@given(st.dictionaries(WORDS, VALUES, max_size=2))
def test_any_document_gives_a_recipe_or_one_line(sections):
    assert_result_or_one_line("\n".join(map(": ".join, ({"dataset": "svhn", "model": "mlp"} | sections).items())))


@given(st.lists(WORDS, min_size=1, max_size=3).map(".".join), VALUES | st.text(max_size=10))
def test_any_override_gives_a_recipe_or_one_line(key, value):
    assert_result_or_one_line(BASE, f"{key}={value}")


def test_a_cell_is_labelled_with_what_was_trained():
    found = arms(BASE + GRID, "optimizer.lr=0.3", sweep=True)
    assert {arm.cell["optimizer"]["lr"] for arm in found} == {0.3}
    by_name = arms(BASE + "optimizer: {lr: 0.5}", "sweep.grid.optimizer=sgd,adam", "sweep.schedules=none", sweep=True)
    assert [(arm.settings.optimizer.name, arm.settings.optimizer.lr) for arm in by_name] == [
        ("sgd", 0.5),
        ("adam", 0.5),
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep.grid.retain.fc=0.5,0.9"], "two axes set retain.fc"),
        (["sweep.grid.optimizer.lr=1,2"], "two axes set optimizer.lr"),
        (["sweep.grid.schedule.degree=1,4", "sweep.schedules=[{name: poly, degree: 3}]"], "cannot also set it"),
        (["train.steps=1,000"], "a comma makes 1,000 a list"),
        (["dataset.val_size=1.0"], "not a size"),
    ],
)
def test_an_ambiguous_override_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        arms(BASE + GRID, *overrides, sweep=True)


def test_every_path_on_the_command_line_starts_at_the_working_folder():
    recipe = RecipeFile(
        "far", Path("elsewhere").absolute(), {"dataset": {"name": "table", "target": "y"}, "model": "mlp"}
    )
    overrides = list(map(read_override, ["dataset.path=a.csv", "dataset.test_path=b,1.csv"]))
    options = expand(recipe, overrides, load_registry(), sweep=False)[0].settings.dataset.source.options
    assert [options["path"], options["test_path"]] == [str(Path.cwd() / "a.csv"), str(Path.cwd() / "b,1.csv")]
