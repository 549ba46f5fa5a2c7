"""What a sweep needs to know about a model before it trains."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import nn

from cdrop_cli.base.errors import InputError, describe, unknown
from cdrop_cli.base.options import Spec
from cdrop_cli.dropout.sites import Site, find_sites, some_of
from cdrop_cli.engine.machine import Machine
from cdrop_cli.engine.survey import Survey, first_survey, reaches_output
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
    idle: str = ""
    """If it has no targets although it has dropout: why."""

    @property
    def remarks(self) -> list[str]:
        """What the user is told before training, a line each."""
        name, lines = self.spec.name, []
        if self.not_covered:
            lines.append(f"No schedule reaches this randomness of model {name}: {some_of(self.not_covered)}.")
        if self.survey.needs_host:
            cause = "it draws random numbers that are not cdrop's"
            if self.survey.recurrent:
                cause = f"a recurrent kernel draws the masks of {some_of(self.survey.recurrent)}"
            lines.append(f"Model {name} trains one run at a time, without a graph, because {cause}.")
        if self.targets and not self.task.retain and min(self.targets.values()) == 1:
            lines.append(f"Every dropout rate of model {name} is 0, so all schedules are the same run; set `retain`.")
        return lines

    @property
    def structure(self) -> object:
        """What the models of one pack must have in common. Of a plugin's, nothing is taken for granted."""
        if self.source:
            return [self.spec.model_dump(), self.task.retain]
        sizes = self.groups if self.spec.options.get("size_rule", "n") != "n" else None
        return [self.spec.name, self.spec.options | {"init": None}, sizes, [call.site for call in self.survey.calls]]


def examine(
    spec: Spec, objective: Objective, retain: Mapping[str, float], registry: Registry, machine: Machine
) -> Network:
    """Build the model once, if it fits, and check it against the task and the recipe's `retain`."""
    task = Task(objective.input_shape, objective.output_shape[-1], retain, objective.vocabulary)
    parameters = count_parameters(spec, task, registry) or 0
    require_room(run_bytes(parameters, 0), machine, spec.name)
    model = build(spec, task, 0, registry)
    try:
        found = first_survey(model, objective)
    except Exception as error:
        raise InputError(f"model {spec.name} fails on inputs of shape {task.shape}: {describe(error)}") from error
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"model {spec.name} has no parameters to train")
    source, loaded = registry.find("model", spec.name).source, loaded_digest(spec, task, registry)
    sites = _used_sites(model, found, retain, spec.name)
    targets = {site.name: site.target(retain) for site in sites}
    dropping = {name for name, kept in targets.items() if kept < 1}
    if dropping:
        matters = found.other_randomness or reaches_output(model, objective, found, dropping)
        idle = "" if matters else "does not use what its dropout returns"
    elif not retain and (uncalled := [site.name for site in find_sites(model) if site.retain < 1]):
        idle = f"never calls its dropout ({some_of(uncalled)})"
    else:  # a plugin may have a rate among its options, and a grid may take that to 0
        idle = "" if source or retain else "drops nothing until the recipe sets `retain`"
    # A borrowed model may hold dozens of layers at a rate of 0.
    shown = [site for site in sites if site.group != site.name or site.retain < 1 or site.pattern_in(retain)]
    groups: dict[str, float] = {}
    for site in shown:
        group = site.pattern_in(retain) or site.group
        groups[group] = min(targets[site.name], groups.get(group, 1.0))
    return Network(spec, source, loaded, task, found, {} if idle else targets, groups, [*found.other_randomness], idle)


def _used_sites(model: nn.Module, found: Survey, retain: Mapping[str, float], name: str) -> list[Site]:
    """Those that a schedule can act on. Each pattern of `retain` must name one."""
    declared = find_sites(model)
    # A model that draws numbers of its own may skip a layer in one pass and call it in the next.
    used = list(dict.fromkeys([*(declared if found.other_randomness else ()), *found.sites]))
    # Told to keep everything, a factory may leave its dropout layers out.
    keeps_everything = min([*retain.values(), *(site.retain for site in used)], default=1) == 1
    for pattern in () if keeps_everything else retain:
        if any(site.matches(pattern) for site in used):
            continue
        if any(site.matches(pattern) for site in declared):
            raise InputError(f"retain: model {name} never calls the dropout that {pattern!r} names")
        known = dict.fromkeys(site.group for site in used)
        raise InputError(f"retain: for model {name}, {unknown('group', pattern, known)}")
    # Attention that is given no rate is not dropout, unless `retain` makes it so.
    return [site for site in used if site.retain < 1 or site.pattern_in(retain) or "attention()" not in site.name]
