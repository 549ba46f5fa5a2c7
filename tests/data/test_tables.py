"""What is fitted on a table, and on which rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout, InputError
from cdrop_cli.data.sources.targets import plain_task
from cdrop_cli.data.tables import encoding
from cdrop_cli.objectives.objective import Form
from tests.engine.packs import assert_same, batch_of, beside_plain_loop, member, pack_of, weights
from tests.made_up import folds_of, houses

FRAME = houses(200)


def folds(frame=FRAME, target="sold", test=None, **options):
    frame.to_csv("a.csv", index=False)
    if test is not None:
        test.to_csv("test.csv", index=False)
        options["test_path"] = "test.csv"
    return folds_of(name="table", path="a.csv", target=target, **options)


def model_inputs(data, part):
    return data.objective.reader(Form(torch.device("cpu"), torch.float32, False))(torch.from_numpy(part.inputs))


def test_each_fold_is_encoded_as_scikit_learn_encodes_it_from_the_training_rows():
    for data in folds(folds=3):
        train, test = FRAME.drop(data.test_ids), FRAME.iloc[data.test_ids]
        numbers = ["age", "area", "price"]
        scaled = np.nan_to_num(StandardScaler().fit(train[numbers]).transform(test[numbers]))
        towns = OneHotEncoder().fit(train[["town"]]).transform(test[["town"]]).toarray()
        expected = np.column_stack([scaled[:, 0], test.age.isna(), scaled[:, 1:], towns])
        np.testing.assert_allclose(model_inputs(data, data.test).flatten(1), expected, atol=1e-6)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("target", ["sold", "price"])
def test_training_matches_a_plain_loop(target, stacked):
    (data,) = folds(target=target, val_size=20)
    (width, *_), (outputs,) = data.objective.input_shape, data.objective.output_shape

    def network():
        return nn.Sequential(nn.Flatten(), nn.Linear(width, 16), nn.ReLU(), Dropout("fc", 0.75), nn.Linear(16, outputs))

    def squared_error(answers, prices):
        return F.mse_loss(answers[:, 0], (prices - data.train.labels.mean()) / data.train.labels.std())

    pack = pack_of([member(network, seed) for seed in range(2)], stacked, data=data)
    first, rows = batch_of(pack.lanes[0])[0][0].flatten(1), model_inputs(data, data.train).flatten(1)
    assert (first[:, None] == rows).all(2).any(1).all()
    (model,) = beside_plain_loop(pack, [1], loss=F.cross_entropy if target == "sold" else squared_error)
    assert_same(weights(pack, 1), model.state_dict())


@pytest.mark.parametrize("own_file", [False, True])
@pytest.mark.parametrize("target", ["sold", "price"])
def test_other_test_rows_change_nothing_that_is_fitted(target, own_file):
    (before,) = folds(target=target, val_size=30, test=houses(40, seed=1) if own_file else None)
    other = houses(40, seed=2).assign(area=np.nan, town="west", price=lambda frame: frame.price * 50)
    if own_file:
        (after,) = folds(target=target, val_size=30, test=other)
    else:
        changed, columns = FRAME.copy(), ["area", "town", "age", "price"]
        changed.loc[before.test_ids, columns] = other[columns].set_axis(before.test_ids)
        (after,) = folds(changed, target, val_size=30)
    assert after.encoding == before.encoding and after.objective.score == before.objective.score
    assert getattr(after.objective, "mean", None) == getattr(before.objective, "mean", None)
    np.testing.assert_equal([vars(after.train), vars(after.val)], [vars(before.train), vars(before.val)])
    assert after.fingerprint != before.fingerprint
    unseen_town = slice(after.objective.input_shape[0] - 3, None)
    assert not model_inputs(after, after.test)[:, unseen_town].any()


@pytest.mark.parametrize(
    ("target", "column", "reason"),
    [
        ("sold", np.arange(200), "identifies rows"),
        ("sold", np.random.default_rng(0).permutation(200) + 1000, "identifies rows"),
        ("sold", [f"house {index}" for index in range(200)], "identifies rows"),
        ("sold", FRAME.sold.map({"yes": "gone", "no": "listed"}), "gives the target away"),
        ("sold", np.where(FRAME.sold == "yes", FRAME.price, np.nan), "gives the target away"),
        ("sold", (FRAME.sold == "yes") * 1000 + FRAME.area, "gives the target away"),
        ("price", np.log(FRAME.price), "gives the target away"),
    ],
)
def test_a_suspect_column_is_refused_until_it_is_ignored(target, column, reason):
    with pytest.raises(InputError, match=f"column 'extra' {reason}"):
        folds(FRAME.assign(extra=column), target)
    assert (
        folds(FRAME.assign(extra=column), target, ignore="Extra")[0].fingerprint == folds(target=target)[0].fingerprint
    )


def test_honest_columns_pass_in_a_file_sorted_by_class():
    frame = FRAME.assign(price=FRAME.price.round(), flag=np.arange(200) % 2, same=1).sort_values("sold")
    assert folds(frame)[0].encoding.names == ["age", "area", "flag", "price", "town"]


def test_suspects_are_judged_without_the_test_rows():
    test = houses(400, seed=1)
    with pytest.raises(InputError, match="gives the target away"):
        folds(FRAME.assign(extra=FRAME.sold), test=test.assign(extra="no"))
    assert folds(FRAME[:60].assign(extra="no"), test=test.assign(extra=test.sold))


def test_repeated_rows_stay_on_one_side_unless_chance_repeats_them():
    for data in folds(pd.concat([FRAME, FRAME]), folds=2):
        assert set(data.test_ids % 200) == set(data.test_ids[data.test_ids < 200]) and len(data.test) == 200
    assert folds(test=FRAME[:30])[0].copies == 30
    (coarse,) = folds(FRAME[["town", "sold"]])
    assert coarse.test_groups is None and len(coarse.test) == 40


def test_a_group_stays_on_one_side_and_is_no_input():
    street = np.arange(200) // 10
    for data in folds(FRAME.assign(street=street), group="Street", folds=4):
        assert set(np.bincount(street[data.test_ids])) == {0, 10} and "street" not in data.encoding.names


def test_numbers_that_are_codes_can_be_categories():
    (data,) = folds(FRAME.assign(code=np.arange(200) % 3 * 5), categorical="code")
    assert data.encoding.categories[0].categories == ["0", "10", "5"]


def test_rows_without_a_target_are_left_out_and_counted():
    (data,) = folds(FRAME.assign(sold=FRAME.sold.mask(FRAME.index < 10)))
    assert len(data.train) + len(data.test) == 190 and data.note.endswith("left out: 10")


def test_many_categories_are_stored_as_one_index_up_to_the_limit(monkeypatch):
    frame = houses(2000).assign(code=[f"c{index % 500}" for index in range(2000)])
    (data,) = folds(frame)
    assert data.train.inputs.shape[1] == 6 and data.objective.input_shape[0] > 450
    monkeypatch.setattr(encoding, "MAX_CATEGORIES", 100)
    with pytest.raises(InputError, match="ignore 'code'"):
        folds(frame)


@pytest.mark.parametrize(
    ("values", "task"),
    [([-1, 1] * 20, "classification"), ([0, 1, 2] * 20, "classification"), ([0.5, 1, 2] * 20, "regression"),
     (range(100, 9000, 70), "regression"), ([3, 4, 5, 6] * 20, None), (list(range(40)) * 5, None)],
)  # fmt: skip
def test_the_task_is_inferred_only_where_it_is_plain(values, task):
    assert plain_task(np.array(values)) == task


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "rooms"}, "could be classes or a quantity"),
        ({"task": "regression"}, "a regression needs numbers"),
        ({"target": "price", "task": "classification"}, "too many for classes"),
        ({"target": "price", "label_noise": 0.1}, "needs classes"),
        ({"features": "resnet18"}, "needs images"),
        ({"ignore": ["twon"]}, "did you mean 'town'"),
        ({"group": "age"}, "in no group"),
        ({"test": FRAME.assign(rooms=3, sold="maybe")}, "has the class 'maybe'"),
        ({"test": FRAME}, "unknown column 'rooms'"),
    ],
)
def test_what_does_not_fit_a_table_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        folds(FRAME.assign(rooms=3 + np.arange(200) % 4), **options)
