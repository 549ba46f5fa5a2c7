"""Finding and reading recipe files."""

from dataclasses import dataclass
from pathlib import Path

from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import normal_name
from cdrop_cli.recipe.functions import written_out
from cdrop_cli.recipe.overrides import Document
from cdrop_cli.recipe.yaml_reader import MAX_BYTES, read_yaml

_FOR_DATA = "For data, run `cdrop tune` or `cdrop init`"


@dataclass(frozen=True)
class RecipeFile:
    name: str
    folder: Path
    document: Document
    source: str = ""
    """As the user named it."""

    def __post_init__(self) -> None:
        """Once, so that a callable is packed as it is now, however many sweeps are made of this recipe."""
        if self.document.get("function") is not None:
            object.__setattr__(self, "document", {**self.document, "function": written_out(self.document["function"])})


def shipped() -> dict[str, Path]:
    """The recipes that come with cdrop: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def locate(recipe: str | Path) -> Path:
    path = Path(recipe).expanduser()
    if path.exists() and not path.is_dir():
        return path
    if str(path.parent) == "recipes" or (str(path.parent) == "." and not path.suffix):
        if found := shipped().get(normal_name(path.stem)):
            return found
        if Path(f"{path}.yaml").is_file():
            raise InputError(f"unknown recipe {path.name!r}; did you mean {path}.yaml?")
        if not path.is_dir():
            raise InputError(unknown("recipe", path.stem, shipped()))
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a recipe. {_FOR_DATA}")
    raise InputError(f"the recipe {path} does not exist")


def read_recipe(recipe: str | Path) -> RecipeFile:
    path = locate(recipe)
    try:
        with path.open("rb") as file:
            document = read_yaml(file.read(MAX_BYTES + 1))
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        found = "is empty" if document is None else "is a list" if isinstance(document, list) else "has no keys"
        raise InputError(
            f"{path} {found}; a recipe needs at least `dataset:` and `model:`, or `function:`. {_FOR_DATA}"
        )
    return RecipeFile(path.stem, path.absolute().parent, document, str(recipe))
