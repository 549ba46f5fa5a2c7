"""Reading the documents of format 1 as those of the current format. The files themselves are left as they are."""

from typing import Any

from cdrop_cli.objectives.score import ACCURACY
from cdrop_cli.recipe.grid import grid_name

Json = dict[str, Any]


def record_from_format_1(record: Json) -> Json:
    """Every run classified images. None has scores for each example, or says how it ran."""
    record["data"]["score"] = ACCURACY.model_dump()
    curves = record["result"]["curves"]
    curves["train_score"] = curves.pop("train_accuracy")
    return record


def roles_from_format_1(document: Json) -> Json:
    """Nothing says which of a row's rates the recipe gave, so a plugin's count as its own unless an axis moves them."""
    for role in document["roles"]:
        rates = [key for key in role["settings"] if key.startswith("retain.") and "model.source" in role["settings"]]
        role["derived"] = [key for key in rates if not any(key in axis for axis in role["cell"])]
        role["grid"] = grid_name(role["recipe"], list(role["cell"]), role["settings"], role["derived"])
    return document
