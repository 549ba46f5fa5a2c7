import csv
from math import exp
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset
from torchvision.ops import StochasticDepth
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from cdrop_cli import InputError
from cdrop_cli.dropout import huggingface
from cdrop_cli.dropout.lightning import DropoutCallback

# Two epochs of eight batches, two batches to an optimizer step.
RATES = [0.25 * (1 - exp(-10 * (batch // 2) / 8)) for batch in range(16)]
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
pytestmark = pytest.mark.filterwarnings("ignore")


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.drop, self.head, self.rates, self.zeros = nn.Dropout(0.25), nn.Linear(5000, 1), [], []

    def training_step(self, x, index):
        self.rates.append(1 - 1 / (x := self.drop(x)).max().item())
        self.zeros.append((F.dropout(torch.ones_like(x), 0.25) == 0).float().mean().item())
        return self.head(x).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def test_lightning_resumed_under_accumulation_follows_the_same_rates():
    def fit(**resume):
        saving = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
        trainer = lightning.Trainer(
            max_epochs=2, accumulate_grad_batches=2, callbacks=[DropoutCallback(), saving], **QUIET
        )
        trainer.fit(model := Lit(), DataLoader(torch.ones(32, 5000), 4), **resume)
        return model

    unbroken = fit()
    assert unbroken.rates == pytest.approx(RATES, abs=1e-6) and unbroken.zeros == pytest.approx(RATES, abs=0.015)
    assert fit(ckpt_path="saved/epoch=0.ckpt").rates == unbroken.rates[8:]
    assert "forward" not in vars(unbroken.drop)


class Manual(Lit):
    """Steps one of its two optimizers, at every other batch."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, x, index):
        self.manual_backward(super().training_step(x, index))
        if index % 2:
            self.optimizers()[0].step()

    def configure_optimizers(self):
        return [torch.optim.SGD([parameter], 0.01) for parameter in self.parameters()]


@pytest.mark.parametrize(
    ("make", "limit", "accumulation"),
    [(Manual, {"max_epochs": 3}, None), (Manual, {"max_steps": 12}, None), (Lit, {"max_epochs": 3}, {1: 4})],
)
def test_a_lightning_ramp_ends_at_1_however_the_optimizers_step(make, limit, accumulation):
    callbacks = [DropoutCallback(lambda step, horizon: step / horizon.steps)]
    callbacks += [GradientAccumulationScheduler(accumulation)] if accumulation else []
    trainer = lightning.Trainer(callbacks=callbacks, enable_checkpointing=False, **limit, **QUIET)
    trainer.fit(model := make(), DataLoader(torch.ones(32, 5000), 4))
    assert [rate / 0.25 for rate in model.rates] == pytest.approx([batch / 24 for batch in range(24)], abs=0.05)


def test_lightning_logs_the_strength_and_shows_what_is_not_covered():
    (model := Lit()).depth = StochasticDepth(0.1, "row")
    options = QUIET | {"logger": CSVLogger("logs"), "log_every_n_steps": 1, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_steps=4, callbacks=[DropoutCallback("annealed")], **options)
    with pytest.warns(UserWarning, match=r"No schedule reaches depth \(stochastic depth"):
        trainer.fit(model, DataLoader(torch.ones(4, 5000)))
    rows = csv.DictReader(next(Path("logs").rglob("metrics.csv")).read_text().splitlines())
    assert [float(row["dropout_strength"]) for row in rows] == [1, 0.75, 0.5, 0.25]


def test_lightning_with_no_known_length_or_in_eval_mode():
    class Stream(IterableDataset):
        def __iter__(self):
            yield torch.ones(5000)

    with pytest.raises(InputError, match="pass total_steps"):
        lightning.Trainer(max_epochs=1, callbacks=[DropoutCallback()], **QUIET).fit(Lit(), DataLoader(Stream()))
    with pytest.warns(UserWarning, match="dropout sites, such as drop, are in eval mode"):
        lightning.Trainer(max_steps=1, callbacks=[DropoutCallback()], **QUIET).fit(Lit().eval(), DataLoader(Stream()))


def bert():
    """With the rates at which its last dropout layer is used."""
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model, rates = BertForSequenceClassification(BertConfig(vocab_size=9, hidden_dropout_prob=0.25, **sizes)), []
    model.dropout.register_forward_hook(lambda _, given, y: rates.append(1 - 1 / (y / given[0]).max().item()))
    return model, rates


def trainer_of(model, *callbacks):
    batches = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments("saved", save_steps=3, logging_steps=1, **quiet, **batches)
    data = [{"input_ids": [1, 2, 3], "labels": 0}] * 32
    return Trainer(model, arguments, train_dataset=data, callbacks=[*callbacks, huggingface.DropoutCallback()])


def test_hugging_face_resumed_under_accumulation_follows_the_same_rates():
    for resume, first in ((None, 0), ("saved/checkpoint-3", 6)):
        model, rates = bert()
        trainer_of(model).train(resume_from_checkpoint=resume)
        assert rates == pytest.approx(RATES[first:], abs=1e-6)


def test_hugging_face_starts_afresh_after_an_interruption_and_logs_to_every_reporter():
    class Interrupt(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            raise KeyboardInterrupt

    class Reporter(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            reported.append(logs.get("dropout_strength"))

    (model, rates), reported = bert(), []
    with pytest.raises(KeyboardInterrupt):
        trainer_of(model, Interrupt()).train()
    (trainer := trainer_of(model, Reporter())).train()
    assert rates[2:] == pytest.approx(RATES, abs=1e-6)
    strengths = pytest.approx([4 * rate for rate in RATES[::2]])
    assert reported[:8] == strengths and [row["dropout_strength"] for row in trainer.state.log_history[:8]] == strengths
