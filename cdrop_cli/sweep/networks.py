"""What a sweep needs to know about a model before it trains."""

from dataclasses import dataclass

from cdrop_cli.dropout.sites import find_sites, not_covered
from cdrop_cli.engine.machine import Machine
from cdrop_cli.engine.survey import Survey, first_survey
from cdrop_cli.errors import InputError, describe, unknown
from cdrop_cli.models.build import build, count_parameters
from cdrop_cli.models.task import Task
from cdrop_cli.options import Spec
from cdrop_cli.registry import Registry
from cdrop_cli.sweep.memory import require_room, run_bytes


@dataclass(frozen=True)
class Network:
    spec: Spec
    source: str | None
    task: Task
    survey: Survey
    targets: dict[str, float]
    """θ̄ by site."""
    groups: dict[str, float]
    """θ̄ by group, for people."""
    not_covered: list[str]

    @property
    def structure(self) -> object:
        """What the models of one pack must have in common. Of a plugin's, nothing is taken for granted."""
        if self.source:
            return [self.spec.model_dump(), self.task.retain]
        sizes = self.groups if self.spec.options["size_rule"] != "n" else None
        return [self.spec.name, self.spec.options | {"init": None}, sizes]


def examine(spec: Spec, task: Task, registry: Registry, machine: Machine) -> Network:
    """Build the model once, if it fits, and check it against the task and the recipe's `retain`."""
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
        found = first_survey(model, task.shape, task.classes)
    except Exception as error:
        raise InputError(f"model {spec.name} fails on inputs of shape {task.shape}: {describe(error)}") from error
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"model {spec.name} has no parameters to train")
    targets = {site.name: site.target(task.retain) for site in sites}
    groups = {site.pattern_in(task.retain) or site.group: targets[site.name] for site in sites}
    return Network(
        spec, registry.find("model", spec.name).source, task, found, targets, groups, not_covered(model, sites)
    )
