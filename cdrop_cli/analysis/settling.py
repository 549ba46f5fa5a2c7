"""Runs that the engine did not train tell their facts only once they finish. A row needs one account of them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from cdrop_cli.base.digests import digest
from cdrop_cli.objectives.score import Score, decimals_for
from cdrop_cli.store.records import DataFacts, Role

if TYPE_CHECKING:
    from cdrop_cli.analysis.rows import StoredRun

Member = tuple[Role, "StoredRun"]
_NOISE_DIGITS = 9


def _common_data(runs: Sequence["StoredRun"], role: Role) -> DataFacts:
    """What holds for every finished run. Scores are paired by their place, so all must have as many."""
    done = [run.record.data for run in runs if run.status == "done"] or [runs[0].record.data]
    sizes, vals = sorted({data.test for data in done}), [data.val for data in done]
    notes = []
    if len(sizes) > 1:
        notes.append(f"its runs returned from {sizes[0]:,} to {sizes[-1]:,} test scores, which cannot be paired")
    if any(vals) and not all(vals):
        notes.append("only some runs have a validation score, so none is used")
    test = sizes[0] if len(sizes) == 1 else 1
    which = {key: value for key, value in role.settings.items() if key.startswith("dataset.")}
    source = digest(done[0].fingerprint, which, test, all(vals))
    grains = [data.score.grain for data in done]
    score = done[0].score.model_copy(update={"grain": max(grains) if all(grains) and test > 1 else 0})
    facts = {"test": test, "val": min(vals), "source": source, "score": score, "note": "; ".join(notes) or None}
    return done[0].model_copy(update=facts)


def _with_data(run: "StoredRun", data: DataFacts, total_steps: int) -> "StoredRun":
    result = run.record.result
    curves = result.curves if data.val else result.curves.model_copy(update={"val": []})
    result = result.model_copy(update={"curves": curves, "scores": result.scores if data.test > 1 else None})
    record = run.record.model_copy(update={"data": data, "result": result})
    record.total_steps = record.total_steps or total_steps
    return replace(run, record=record)


def settled(members: Sequence[Member]) -> list[Member]:
    """A row's runs with the same data, and their roles with what the functions made of their schedules."""
    data = _common_data([run for _, run in members], members[0][0])
    total_steps = max(run.record.total_steps for _, run in members)
    courses = {role.curve: course for role, run in members if (course := run.record.result.course) and course.strengths}
    unscheduled = list(dict.fromkeys(name for course in courses.values() for name in course.unscheduled))

    def informed(role: Role) -> Role:
        facts = {"settings": role.settings | {"dataset.content": data.source}, "unscheduled": unscheduled}
        if course := courses.get(role.curve):
            return role.model_copy(update=facts | course.model_dump(include={"strengths", "mean_strength"}))
        return role.model_copy(update=facts)

    return [(informed(role), _with_data(run, data, total_steps)) for role, run in members]


def fitted(score: Score, values: Sequence[float], are_single: bool) -> Score:
    """With decimals for values of this size. Single numbers are taken to move in steps of their smallest gap."""
    if not (largest := max(map(abs, values), default=0)):
        return score
    decimals = decimals_for(largest)
    levels = sorted({round(value, decimals + _NOISE_DIGITS) for value in values})
    gap = min((high - low for low, high in pairwise(levels)), default=10.0**-decimals)
    return score.model_copy(update={"decimals": decimals, "grain": gap if are_single else score.grain})
