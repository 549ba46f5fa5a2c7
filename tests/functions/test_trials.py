import json
import random
from math import exp
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy import stats

from cdrop_cli import InputError, load_model, run_sweep
from cdrop_cli.analysis.rows import load_runs
from cdrop_cli.api import finish_sweep, plan_sweep
from cdrop_cli.workers.trials.returned import read_returned

SCHEDULE = "dropout = trial.scheduler(model, total_steps=10)"
LOOP = (SCHEDULE, "for _ in range(10): train(); dropout.step()")
NOISE = "return {'val': torch.rand(()), 'test': torch.rand(50) < 0.8}"


def report(cdrop, *options):
    return json.loads(cdrop("report", "--format=json", *options).stdout)


def by_schedule(records):
    return {record["schedule"]: record["final"] for record in records}


def test_each_schedule_drops_its_share_at_the_recipes_rate(script):
    recipe = script(SCHEDULE, "train(); dropout.step()", "return {'test': dropped()}")
    ramp = 1 - exp(-1)
    own = {"none": 0, "constant": 0.25, "curriculum": 0.25 * ramp}
    assert by_schedule(run_sweep(recipe)) == pytest.approx(own, abs=0.01)
    given = {"none": 0, "constant": 0.1, "curriculum": 0.1 * ramp}
    assert by_schedule(run_sweep(recipe, {"retain": {"*": 0.9}})) == pytest.approx(given, abs=0.01)
    assert set(by_schedule(run_sweep(recipe, {"retain": {"*": 1}})).values()) == {0}
    assert len(list(Path("runs").glob("*/run.json"))) == 2 * (3 + 2)  # runs that drop nothing are shared


def test_none_drops_nothing_even_outside_the_targets_and_needs_no_rate(script):
    lines = "model.append(nn.Dropout(0.0))", "trial.scheduler(model, 10, targets='2')", "return {'test': dropped()}"
    found = run_sweep(script(*lines, retain={"2": 0.5}), {"sweep.schedules": ["none", "constant"]})
    assert by_schedule(found) == pytest.approx({"none": 0, "constant": 0.25}, abs=0.01)


def test_every_generator_is_seeded_and_the_callers_are_put_back(script):
    recipe = script(
        "import random, numpy", "return {'test': random.random() + numpy.random.rand() + torch.initial_seed()}"
    )
    before = random.getstate(), torch.get_rng_state()
    (found,) = run_sweep(recipe, {"sweep.schedules": ["none"], "sweep.seeds": [7]})
    assert before[0] == random.getstate() and torch.equal(before[1], torch.get_rng_state())
    assert found["final"] == pytest.approx(random.Random(7).random() + np.random.RandomState(7).rand() + 7)


def test_metrics_are_what_was_returned_whatever_was_logged(script):
    logging = "for step in (3, 6): trial.log(step, val=0.99 * step, test=step, loss=model[1].bias.sum() * 0)"
    planned = plan_sweep(
        [script(*LOOP, logging, "return {'val': 0.3, 'test': [True, False, True, True]}")], single=True
    )
    shown = []
    (run,) = finish_sweep(planned, shown.append)
    assert run.metrics == {"final": 0.75, "test-at-best-val": 0.75, "final-val": 0.3, "peak-val": 0.3}
    assert run.record.result.logged["test"] == {3: 3, 6: 6} and run.record.total_steps == 10
    assert (shown[-1].step, shown[-1].steps, shown[-1].latest) == (10, 10, (0, 0.99 * 6))


def test_one_number_gives_a_t_interval_over_seeds_and_scores_a_wider_one(cdrop, script):
    scores = "torch.rand(40, generator=torch.Generator().manual_seed(len(trial.schedule.name))) + torch.rand(40) / 99"
    recipe = script(*LOOP, f"scores = {scores}", "return {'test': scores.mean() if trial.options['one'] else scores}")
    found = {}
    for one in (True, False):
        runs = run_sweep(recipe, {"function.options.one": one, "sweep.seeds": 4}, out=str(one))
        found[one] = report(cdrop, one)["comparisons"][0]
    none, constant = ([run["final"] for run in runs if run["schedule"] == name] for name in ("none", "constant"))
    expected = stats.ttest_rel(none, constant).confidence_interval()
    assert (found[True]["low"], found[True]["high"]) == pytest.approx(tuple(expected), abs=1e-6)
    assert (found[True]["limited_by"], found[False]["limited_by"]) == ("seeds only", "examples")
    assert found[False]["low"] < found[True]["low"] - 0.05
    text = " ".join(cdrop("report", True).stdout.split())
    assert "Return a score for each test example" in text and "format 1" not in text


def test_runs_too_few_to_detect_anything_say_so_with_a_number(cdrop, script):
    shown = cdrop("sweep", script(*LOOP, "return {'test': [dropout.strength > 0, trial.seed > 0]}")).stdout
    assert "over ±1 " in shown


def test_lower_can_be_better(cdrop, script):
    recipe = script(*LOOP, "return {'test': len(trial.schedule.name) + torch.rand(()) / 100}")
    run_sweep(recipe, {"function.better": "lower", "sweep.seeds": 3})
    assert [each["verdict"] for each in report(cdrop)["comparisons"]] == ["better", "worse"]


def test_scores_of_different_lengths_are_not_paired(cdrop, script):
    run_sweep(script(*LOOP, "return {'test': torch.rand(20 + trial.seed)}"))
    found = report(cdrop)
    assert {each["limited_by"] for each in found["comparisons"]} == {"seeds only"}
    assert any("from 20 to 21 test scores" in note for note in found["notes"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["train()"], "never uses its schedule"),
        ([SCHEDULE, "train()"], "never calls its scheduler's step()"),
        ([SCHEDULE, "for _ in range(10): train()", "dropout.step()"], "1 times in 10 optimizer steps"),
        ([SCHEDULE, "for _ in range(30): train(); dropout.step()"], "30 times, but gives total_steps=10"),
        (["model.eval()", *LOOP], "in eval mode"),
        ([LOOP[0].replace("model", "nn.Dropout(0.5)"), LOOP[1]], "another model"),
    ],
)
def test_a_schedule_that_is_not_followed_gets_no_verdict_and_no_recommendation(cdrop, script, lines, cause):
    result = cdrop("sweep", script(*lines, "return {'val': len(trial.schedule.name), 'test': trial.seed}"))
    found = report(cdrop)
    assert cause in result.stderr and any(cause in note for note in found["notes"])
    assert found["comparisons"][-1]["verdict"] == "no verdict: the function did not follow its schedule"
    assert "curriculum" not in found["answer"]["text"]


def test_one_run_repeated_under_many_seeds_proves_nothing(cdrop, script):
    run_sweep(script("torch.manual_seed(42)", *LOOP, "return {'test': torch.rand(())}"))
    found = report(cdrop)
    assert {each["verdict"] for each in found["comparisons"]} == {"no verdict: every seed gave the same run"}
    assert any("seeds torch with 42" in note for note in found["notes"])


def test_stopping_early_is_allowed(cdrop, script):
    run_sweep(script(SCHEDULE, "for _ in range(3): train(); dropout.step()", NOISE))
    found = report(cdrop)
    assert found["comparisons"][-1]["p_holm"] and any("2 runs ended before half" in note for note in found["notes"])


def test_a_run_that_raises_fails_alone_with_its_traceback_and_is_tried_again(cdrop, script):
    recipe = script(*LOOP, "if trial.seed and not Path('mended').exists(): raise SystemExit('no luck')", NOISE)
    result = cdrop("sweep", recipe, "--set=sweep.schedules=constant", status=1)
    (saved,) = Path("runs").glob("*/traceback.txt")
    assert str(saved) in result.stderr and str(saved) in result.stdout and 'train.py", line' in saved.read_text()
    assert [run["status"] for run in report(cdrop)["runs"]] == ["done", "failed"]
    Path("mended").touch()
    assert "1 run to train" in cdrop("sweep", recipe, "--set=sweep.schedules=constant").stderr
    assert not saved.exists()


def test_a_score_that_is_not_finite_is_a_divergence(cdrop, script):
    cdrop("sweep", script(*LOOP, "return {'test': [1, float('nan') if dropout.strength else 0]}"), status=1)
    assert report(cdrop)["comparisons"][0]["verdict"] == "no verdict: a run diverged"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "returned nothing"),
        (0.9, "returned a float"),
        ({"tset": 1}, "did you mean 'test'"),
        ({"val": 1}, "no test score"),
        ({"test": "0.9"}, "is '0.9'"),
        ({"test": []}, "shape"),
        ({"test": torch.ones(3, 3)}, "shape"),
        ({"test": [torch.ones(3), torch.ones(2)]}, "join its batches"),
    ],
)
def test_what_is_not_a_score_is_named(value, message):
    with pytest.raises(InputError, match=message):
        read_returned(value)


@given(st.lists(st.booleans(), min_size=1, max_size=9))
def test_scores_are_the_same_in_any_container(right):
    tensor = torch.tensor(right)
    forms = [right, np.array(right), tensor, list(tensor), tensor.bfloat16()[:, None].requires_grad_()]
    assert all(read_returned({"test": form}).test.tolist() == right for form in forms)


def test_a_grid_is_tuned_and_shown_in_every_format_and_stdout_stays_clean(cdrop, script):
    recipe = script(*LOOP, "print('chatter')", "return {'val': trial.options['net']['rate'], 'test': torch.rand(9)}")
    options = "--set=function.options={net: {rate: 0}}", "--set=sweep.grid.function.options.net.rate=0.1,0.3,0.2"
    assert "18 runs" in cdrop("sweep", recipe, *options, "--dry-run").stdout and not Path("runs").exists()
    assert len(json.loads(cdrop("sweep", recipe, *options, "--format=json").stdout)["runs"]) == 18
    tuned = report(cdrop, "--tuned")["tuned"]
    assert [choice["cell"] for choice in tuned] == [{"function.options.net.rate": 0.3} for _ in range(3)]
    assert tuned[-1]["mean_strength"] == pytest.approx(np.mean(1 - np.exp(-np.arange(10))))
    assert len(report(cdrop, "--baseline=rate=0.1")["comparisons"]) == 6
    for form in ("table", "csv", "markdown", "latex"):
        assert "rate=0.3" in cdrop("report", f"--format={form}").stdout


def test_train_keeps_the_weights_as_the_function_leaves_them(cdrop, script):
    tied = "model.append(nn.Linear(4000, 1))", "model[2].weight = model[1].weight", "model[1].bias.data.fill_(7)"
    cdrop("train", script(*LOOP, *tied, NOISE))
    (run,), _ = load_runs([Path("runs")])
    weights = load_file(run.folder / "weights.safetensors")
    assert weights["1.bias"].item() == 7 and torch.equal(weights["1.weight"], weights["2.weight"])
    with pytest.raises(InputError, match="load_state_dict"):
        load_model(run.folder)
    assert "load_state_dict" in cdrop("predict", run.folder, "train.py", status=2).stderr


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"optimizer": "sgd", "train": {"steps": 5, "seed": 1}}, "optimizer, train.steps: a function does its own"),
        ({"model": "mlp"}, "model: a function"),
        ({"function": "train.py:rnu"}, "did you mean 'run'"),
        ({"function": "absent.py"}, "absent.py does not exist"),
        ({"function": {"name": "run"}}, "function.path: is required"),
        ({"function": {"path": "train.py", "option": {}}}, "did you mean 'options'"),
        ({"function": {"path": "train.py", "better": "low"}}, "did you mean 'lower'"),
    ],
)
def test_a_bad_recipe_is_refused_before_anything_runs(cdrop, script, sections, message):
    assert message in cdrop("sweep", script(NOISE, **sections), status=2).stderr and not Path("runs").exists()


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_callback_takes_the_trials_schedule_and_retain():
    def fit(trial):
        import lightning

        from cdrop_cli.dropout.lightning import DropoutCallback

        class Module(lightning.LightningModule):
            def training_step(self, x, index):
                self.scale = (x := self.drop(x)).max().item()
                return self.head(x).mean()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.01)

        module = Module()
        module.drop, module.head = torch.nn.Dropout(0.5), torch.nn.Linear(99, 1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
        callbacks = [DropoutCallback(trial.schedule)]
        trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=4, callbacks=callbacks, **quiet)
        trainer.fit(module, torch.utils.data.DataLoader(torch.ones(16, 99)))
        return {"test": 1 / module.scale}

    (run,) = finish_sweep(plan_sweep([fit], {"retain": {"drop": 0.75}}, single=True))
    assert run.metrics["final"] == pytest.approx(1 - 0.25 * (1 - exp(-7.5)))
    assert (run.record.result.steps, run.record.total_steps, run.record.result.course.lapse) == (4, 4, None)
