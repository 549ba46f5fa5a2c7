"""A search, and the choice that it ends with, in words."""

from collections.abc import Mapping

from cdrop_cli.analysis.answer import Answer
from cdrop_cli.analysis.intervals import level
from cdrop_cli.analysis.verdict import Finding
from cdrop_cli.render.answers import findings
from cdrop_cli.render.labels import clock_time, counted, listed, number, value_label, with_unit
from cdrop_cli.render.layouts import Names
from cdrop_cli.store.journal import Candidate, Journal


def group_name(group: str) -> str:
    """A layer of a `Sequential` goes by a number, which would run into the rate that follows it."""
    return "all sites" if group == "*" else f"'{group}'" if group[-1:].isdigit() else group


def rates(retain: Mapping[str, float]) -> str:
    return ", ".join(f"{group_name(group)} {value_label(kept)}" for group, kept in retain.items())


def _keeping(retain: Mapping[str, float]) -> str:
    return "keeping " + listed([f"{100 * kept:.4g}% of {group_name(group)}" for group, kept in retain.items()])


def schedule_of(candidate: Candidate) -> str:
    options = ", ".join(f"{option}={value_label(value)}" for option, value in candidate.options.items())
    return f"{candidate.schedule}({options})" if options else candidate.schedule


def standing(journal: Journal) -> str:
    """The line that follows each round."""
    assert journal.score
    best = [
        f"{number(each.mean(), journal.score.decimals)} for {schedule_of(each)} keeping {rates(each.retain)}"
        for each in journal.best
    ]
    return f"{clock_time(journal.seconds)}, {counted(journal.runs, 'run')}. Best on validation: {'; '.join(best)}."


def against_others(answer: Answer) -> dict[str, Finding]:
    """How the choice fares on test against each other finalist that it was compared with."""
    turned = {Finding.better: Finding.worse, Finding.worse: Finding.better, Finding.tie: Finding.tie}
    found: dict[str, Finding] = {}
    for each in filter(None, [*answer.against_constant.values(), answer.best_against_none]):
        arm, baseline, outcome = each.pairing.arm.label, each.pairing.baseline.label, each.outcome
        if isinstance(outcome, Finding) and answer.schedule in (arm, baseline):
            found |= {baseline: outcome} if answer.schedule == arm else {arm: turned[outcome]}
    return found


def _how_sure(answer: Answer, names: Names) -> str:
    fares = against_others(answer)
    beaten, tied, ahead = (
        [names[label] for label, outcome in fares.items() if outcome == finding]
        for finding in (Finding.better, Finding.tie, Finding.worse)
    )
    if ahead:
        return f"Test disagrees, and prefers {listed(ahead)}; a larger validation split may settle it."
    if not tied:
        return "Test confirms that choice." if beaten else "Test can neither confirm nor refute that choice."
    if answer.schedule == "none":
        return f"Test finds nothing better, but cannot tell it from {listed(tied)}."
    if fares.get("none") == Finding.better:
        return f"Test confirms its gain over {names['none']}, but cannot tell it from {listed(tied)}."
    return f"That is only a best guess: test cannot tell it from {listed(tied)}."


def _what_to_use(answer: Answer, names: Names) -> str:
    assert answer.choice
    arm, metric = answer.choice.arm, answer.row.default_metric
    score, found = arm.score, level(arm, metric)
    result = with_unit(number(arm.mean(metric), score.decimals), score.unit)
    result += f" ±{number(found.margin, score.decimals)}" if found else ""
    keeping = "" if arm.label == "none" else f", {_keeping(arm.role.cell['retain'])}"
    why = "the best" if arm.label == answer.best else "the simplest that is level with the best"
    return f"Use {names[arm.label]}{keeping}: {why} on validation. Its test {score.name} is {result}."


def final_paragraphs(answer: Answer, names: Names) -> list[str]:
    advice = f"{_what_to_use(answer, names)} {_how_sure(answer, names)}"
    return list(filter(None, [" ".join(findings(answer, names)), advice]))
