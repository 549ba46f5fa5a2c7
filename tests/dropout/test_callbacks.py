from math import exp

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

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
        self.rates.append(self.drop.p)
        self.zeros.append(((x := self.drop(x)) == 0).float().mean().item())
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
    assert unbroken.rates == pytest.approx(RATES) and unbroken.zeros == pytest.approx(RATES, abs=0.015)
    assert fit(ckpt_path="saved/epoch=0.ckpt").rates == unbroken.rates[8:]
    assert unbroken.drop.p == 0.25


def test_lightning_with_no_known_length_or_in_eval_mode():
    class Stream(IterableDataset):
        def __iter__(self):
            yield torch.ones(5000)

    with pytest.raises(InputError, match="pass total_steps"):
        lightning.Trainer(max_epochs=1, callbacks=[DropoutCallback()], **QUIET).fit(Lit(), DataLoader(Stream()))
    with pytest.warns(UserWarning, match="dropout sites, such as drop, are in eval mode"):
        lightning.Trainer(max_steps=1, callbacks=[DropoutCallback()], **QUIET).fit(Lit().eval(), DataLoader(Stream()))


def test_hugging_face_resumed_under_accumulation_follows_the_same_rates():
    def train(**resume):
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        model, rates = BertForSequenceClassification(BertConfig(vocab_size=9, hidden_dropout_prob=0.25, **sizes)), []
        model.dropout.register_forward_hook(lambda layer, *_: rates.append(layer.p))
        batches = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
        arguments = TrainingArguments("saved", save_steps=3, use_cpu=True, report_to=[], disable_tqdm=True, **batches)
        data = [{"input_ids": [1, 2, 3], "labels": 0}] * 32
        Trainer(model, arguments, train_dataset=data, callbacks=[huggingface.DropoutCallback()]).train(**resume)
        return rates

    unbroken = train()
    assert unbroken == pytest.approx(RATES)
    assert train(resume_from_checkpoint="saved/checkpoint-3") == unbroken[6:]
