"""What a sweep needs to know about a model before it trains."""

from collections.abc import Mapping
from dataclasses import dataclass

from cdrop_cli.base.errors import InputError, describe, unknown
from cdrop_cli.base.options import Spec
from cdrop_cli.dropout.sites import find_sites, not_covered
from cdrop_cli.engine.machine import Machine
from cdrop_cli.engine.survey import Survey, first_survey
from cdrop_cli.models.build import build, count_parameters
from cdrop_cli.models.loaded import loaded_digest
from cdrop_cli.models.task import Task
from cdrop_cli.objectives.objective import Objective
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.study.memory import require_room, run_bytes


@dataclass(frozen=True)
class Network:
    spec: Spec
    source: str | None
    """A digest of a plugin's code."""
    loaded: str | None
    """A digest of the weights that its factory loads."""
    task: Task
    survey: Survey
    targets: dict[str, float]
    """θ̄ by site."""
    groups: dict[str, float]
    """θ̄ by group, for people."""
    not_covered: list[str]

    @property
    def remarks(self) -> list[str]:
        """What the user is told before training, a line each."""
        if not self.not_covered:
            return []
        return [f"No schedule reaches this dropout of model {self.spec.name}: {', '.join(self.not_covered)}."]

    @property
    def structure(self) -> object:
        """What the models of one pack must have in common. Of a plugin's, nothing is taken for granted."""
        if self.source:
            return [self.spec.model_dump(), self.task.retain]
        sizes = self.groups if self.spec.options["size_rule"] != "n" else None
        return [self.spec.name, self.spec.options | {"init": None}, sizes]


def examine(
    spec: Spec, objective: Objective, retain: Mapping[str, float], registry: Registry, machine: Machine
) -> Network:
    """Build the model once, if it fits, and check it against the task and the recipe's `retain`."""
    task = Task(objective.input_shape, len(objective.classes), retain)
    parameters = count_parameters(spec, task, registry) or 0
    require_room(run_bytes(parameters, 0), machine, spec.name)
    model = build(spec, task, 0, registry)
    sites = find_sites(model)
    # Told to keep everything, a factory may leave its dropout layers out.
    for pattern in task.retain if sites or any(kept < 1 for kept in task.retain.values()) else ():
        if not any(site.matches(pattern) for site in sites):
            known = dict.fromkeys(site.group for site in sites)
            raise InputError(f"retain: for model {spec.name}, {unknown('group', pattern, known)}")
    try:
        found = first_survey(model, objective)
    except Exception as error:
        raise InputError(f"model {spec.name} fails on inputs of shape {task.shape}: {describe(error)}") from error
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"model {spec.name} has no parameters to train")
    targets = {site.name: site.target(task.retain) for site in sites}
    groups = {site.pattern_in(task.retain) or site.group: targets[site.name] for site in sites}
    source, loaded = registry.find("model", spec.name).source, loaded_digest(spec, task, registry)
    return Network(spec, source, loaded, task, found, targets, groups, not_covered(model, sites))
