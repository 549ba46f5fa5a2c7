"""A recipe for a text."""

from pathlib import Path

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.sources.text import read_characters
from cdrop_cli.data.starters import lines

_CONTEXT = 64
_FEWEST_CHARACTERS = 2_000


def text_recipe(path: Path, path_in_recipe: str, name: str) -> str:
    """The model and optimizer of the shipped `shakespeare-small`."""
    if (total := len(read_characters(path))) < _FEWEST_CHARACTERS:
        raise InputError(
            f"{total:,} characters are too few to train, validate and test on; if {path} is a table, give --target"
        )
    dataset = [
        "name: text  # for a table, give --target",
        f"path: {lines.quoted(path_in_recipe)}",
        f"context: {_CONTEXT}  # characters that a prediction may look back on",
        "test_size: 10%  # the end of the text; nothing is chosen on it",
        "val_size: 10%  # what comes before that; picks the best step and the best schedule",
    ]
    training = [
        *lines.model_lines("{name: gpt, depth: 4, width: 128, heads: 4}", "{input: 0.9, attention: 0.9, fc: 0.9}"),
        "optimizer: {name: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1, warmup: 5%, "
        "lr_schedule: cosine, final_lr: 1e-4}",
        f"train: {{steps: {min(2000, total // 20)}, batch_size: 12, eval_every: 10%}}",
    ]
    return lines.recipe_text(name, f"{total:,} characters, each predicted from those before it.", dataset, training, 3)
