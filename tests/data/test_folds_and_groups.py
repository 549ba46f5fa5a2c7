import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from cdrop_cli import InputError, run_sweep
from cdrop_cli.api import plan_sweep
from cdrop_cli.data.splits import Places, divide
from cdrop_cli.recipe.schema import Sampling
from tests.made_up import RGB, folds_of, noise, put, write_photos

SMALL = {"name": "folder", "path": "scans", "image_size": 4, "colour": "grey"}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(2, 7), st.integers(40, 200))
def test_folds_test_each_example_once_and_never_cut_a_group(seed, folds, count):
    random = np.random.default_rng(seed)
    labels, groups = random.integers(3, size=300), random.integers(count, size=300)
    divisions = divide(labels, Places.unsplit(300), Sampling(folds=folds, val_size="20%", split_seed=seed), groups)
    assert sorted(np.concatenate([places.test for places in divisions])) == list(range(300))
    for places in divisions:
        assert sorted(np.concatenate(places)) == list(range(300))
        assert sum(len(set(groups[split])) for split in places) == len(set(groups))
        assert abs(len(places.test) - 300 / folds) <= 2 * np.bincount(groups).max()


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([40, "25%", "15/class"]), st.sampled_from([None, 150]))
def test_one_split_never_cuts_a_group_and_comes_near_its_size(seed, test_size, train_size):
    groups = np.random.default_rng(seed).integers(80, size=300)
    sampling = Sampling(test_size=test_size, train_size=train_size, val_size="10%", split_seed=seed)
    (places,) = divide(groups % 3, Places.unsplit(300), sampling, groups)
    assert sum(len(set(groups[split])) for split in places) == len(set(groups[np.concatenate(places)]))
    assert abs(len(places.test) - {40: 40, "25%": 75, "15/class": 45}[test_size]) <= np.bincount(groups).max()


def test_folds_are_stratified_and_follow_the_split_seed():
    labels = np.repeat([0, 1, 2], [61, 32, 7])
    first, second = (divide(labels, Places.unsplit(100), Sampling(folds=5, split_seed=seed), None) for seed in (0, 1))
    counts = np.array([np.bincount(labels[places.test]) for places in first])
    assert counts.sum(1).tolist() == [20] * 5 and np.ptp(counts, axis=0).max() == 1
    assert set(first[0].test) != set(second[0].test)


def write_patients(name, root="scans", patients=range(12)):
    """A patient's number is the top left pixel of each of their three scans, which lie in both classes."""
    for patient in patients:
        for scan, image in enumerate(noise(3, 4, 4, seed=sum(map(ord, root)) + patient)):
            image[0, 0] = patient
            put(f"{root}/{(patient + scan // 2) % 2}/{name.format(patient, scan)}.png", image)


def patients_in(examples):
    return examples.inputs[:, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("patient{}_scan{}", r"patient\d+"),
        ("Patient{}_scan{}", r"patient(\d+)_scan\d"),
        ("visit{1}/p{0}_{1}", "^[^_]+"),
        ("p{}/scan{}", "folder"),
        ("p{0}/day{1}/scan", "^[^/]+"),
        ("patient{}/{}", r"patient\d+"),
    ],
)
def test_a_patient_stays_on_one_side(name, group):
    write_patients(name)
    folds = folds_of(**SMALL, group=group, folds=3, val_size="25%")
    for data in folds + folds_of(**SMALL, group=group, val_size="25%"):
        assert sum(len(set(patients_in(split))) for split in (data.train, data.val, data.test)) == 12
    pairs = {pair for data in folds for pair in zip(patients_in(data.test), data.test_groups, strict=True)}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "*_scan"}, "not a regular expression"),
        ({"group": "patient*"}, "all files in one group"),
        ({"group": ".*"}, "a group of its own"),
        ({"group": r"case\d"}, r"no group in patient0_scan0\.png"),
        ({"group": "folder"}, "lies in its class folder"),
        ({"group": r"patient\d+", "folds": 13}, "13 folds need as many groups"),
        ({"folds": 3, "test_size": 5}, "folds or test_size"),
        ({"folds": 1}, "dataset.folds"),
    ],
)
def test_groups_and_folds_that_cannot_work_are_refused(options, message):
    write_patients("patient{}_scan{}")
    with pytest.raises(InputError, match=message):
        folds_of(**SMALL, **options)


def test_a_group_in_the_users_own_test_split_leaves_training():
    write_patients("p{}_{}", "scans/train", range(8))
    write_patients("p{}_{}", "scans/test", range(6, 12))
    (data,) = folds_of(**SMALL, group=r"p\d+")
    assert (set(patients_in(data.train)), len(data.test)) == (set(range(6)), 18)
    assert data.note.startswith("6 of 24 training images were left out")
    assert sum(len(fold.test) for fold in folds_of(**SMALL, group=r"p\d+", folds=2)) == 42


@pytest.mark.parametrize(
    ("crossing", "split", "message"),
    [
        (range(9), "test", "share groups.* 27 of 36 training images; set dataset.folds"),
        (range(12), "test", "36 of 36 training images; set dataset.folds"),
        ([0], "test", "every training image of class '2'; set dataset.folds"),
        (range(9), "val", "27 of 36 training images; move the validation images into training$"),
    ],
)
def test_own_splits_that_would_lose_most_of_training_or_a_class_are_refused(crossing, split, message):
    arrays = {}
    for name, patients in (("train", np.arange(36) // 3), (split, np.array([*crossing, 12, 13]))):
        images, labels = noise(len(patients), 4, 4, seed=len(patients)), np.where(patients, patients % 2, 2)
        arrays |= {f"x_{name}": images, f"y_{name}": labels, f"group_{name}": patients}
    np.savez("a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        folds_of(name="npz", path="a.npz")
    if split == "test":
        assert sum(len(fold.test) for fold in folds_of(name="npz", path="a.npz", folds=2)) == 38 + len(crossing)


@pytest.mark.parametrize(("key", "group"), [("groups", None), ("group_train", None), ("train_patient", "Patient")])
def test_an_npz_may_hold_groups(key, group):
    patients = np.arange(60) // 5
    np.savez("a.npz", x_train=noise(60, 4, 4), y_train=patients % 2, **{key: patients})
    for data in folds_of(name="npz", path="a.npz", folds=4, group=group):
        assert np.unique(patients[data.test_ids], return_counts=True)[1].tolist() == [5, 5, 5]


def test_a_class_that_a_fold_never_trains_on_is_named_and_counts_as_imbalance(tiny):
    patients = np.arange(35) // 5
    np.savez("a.npz", x_train=noise(35, 4, 4), y_train=np.where(patients < 6, patients % 2, 2), groups=patients)
    dataset = {"name": "npz", "path": "a.npz", "folds": 3}
    folds = [run.data for run in plan_sweep([tiny(dataset=dataset)], ["train.batch_size=5"]).runs]
    assert {(tuple(data.untrained), data.imbalance) for data in folds} == {((), 2), (("2",), 10)}


def test_a_seed_has_a_run_for_each_fold_in_one_role_and_train_makes_the_first(tiny):
    # Folds of 1,797 examples leave 1,347 or 1,348 to train on: three or four batches of 337 an epoch.
    train = {"epochs": 2, "batch_size": 337, "precision": "fp32"}
    recipe = tiny(dataset={"name": "digits", "folds": 4}, train=train, sweep={"seeds": 2, "schedules": "curriculum"})
    runs = plan_sweep([recipe]).runs
    assert sorted((run.seed, run.data.fold, run.data.folds) for run in runs) == [
        (seed, fold, 4) for seed in range(2) for fold in range(4)
    ]
    assert len({run.id for run in runs}) == 8 and len({run.data.fingerprint for run in runs}) == 4
    assert all(run.roles == runs[0].roles for run in runs)
    (single,) = plan_sweep([recipe], single=True).runs
    assert (single.id, single.roles[0].settings) == (runs[0].id, runs[0].roles[0].settings)
    run_sweep(recipe, device="cpu")
    stored = [json.loads(path.read_text()) for path in Path("runs").glob("*/run.json")]
    assert [record["result"]["status"] for record in stored] == ["done"] * 8
    assert sum(record["data"]["test"] for record in stored) == 2 * 1797


def test_the_limit_on_runs_counts_folds_and_folds_replace_a_test_size(tiny):
    with pytest.raises(InputError, match="12,000 runs"):
        plan_sweep([tiny()], ["dataset.folds=30", "sweep.seeds=100"])


def test_init_writes_folds_only_for_a_small_set_without_a_test_split(cdrop):
    write_photos(Path("small"), RGB, count=5)
    np.savez("large.npz", x_train=noise(5000, 4, 4), y_train=np.arange(5000) % 2)
    np.savez(
        "own.npz",
        **{f"x_{split}": noise(40, 4, 4) for split in ("train", "val", "test")},
        **{f"y_{split}": np.arange(40) % 2 for split in ("train", "val", "test")},
    )
    written = {}
    for source in ("small", "large.npz", "own.npz"):
        cdrop("init", source)
        dataset = yaml.safe_load(Path(source).with_suffix(".yaml").read_text())["dataset"]
        written[source] = dataset.keys() & {"folds", "test_size", "val_size"}
    assert written == {"small": {"folds", "val_size"}, "large.npz": {"test_size", "val_size"}, "own.npz": set()}
