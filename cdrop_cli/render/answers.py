"""The sentences that open a report."""

from collections import Counter
from collections.abc import Sequence

from cdrop_cli.analysis.answer import Answer
from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.intervals import level
from cdrop_cli.analysis.rows import schedules_of
from cdrop_cli.analysis.statistics import ALPHA
from cdrop_cli.analysis.verdict import Comparison, Finding, Obstacle
from cdrop_cli.render.labels import SEEDS_ONLY, as_difference, block_titles, counted, listed, number, with_unit
from cdrop_cli.render.layouts import Names
from cdrop_cli.render.verdicts import Wording, chosen_cell, limit_text

MOST_ANSWERS = 3
"""A recipe with more is summed up."""


def _size(comparison: Comparison, signed: bool = False) -> str:
    """`1.20 ±0.45 points`."""
    found, score = comparison.difference, comparison.pairing.arm.score
    assert found
    mean = number(found.mean if signed else abs(found.mean), score.decimals, signed)
    return as_difference(f"{mean} ±{number(found.margin, score.decimals)}", score)


def _sizes(comparisons: Sequence[Comparison]) -> str:
    """`by 1.20 to 3.40 points`."""
    score = comparisons[0].pairing.arm.score
    sizes = [abs(each.difference.mean) for each in comparisons if each.difference]
    ends = dict.fromkeys(number(end, score.decimals) for end in (min(sizes), max(sizes)))
    return as_difference(f"by {' to '.join(ends)}", score)


def _statement(comparison: Comparison, name: str, baseline: str) -> str:
    """Who beats whom and by how much, or that they tie."""
    if comparison.outcome == Finding.tie:
        remarks, limit = [_size(comparison, signed=True)], limit_text(comparison)
        if comparison.difference and comparison.difference.p < ALPHA:
            remarks.append(f"but p = {comparison.p:.3f} once corrected")
        remarks.append(limit if limit == SEEDS_ONLY else f"limited by {limit}")
        return f"{name} ties with {baseline} ({', '.join(remarks)})"
    winner, loser = (name, baseline) if comparison.outcome == Finding.better else (baseline, name)
    return f"{winner} beats {loser} by {_size(comparison)}"


def _between_schedules(comparison: Comparison, names: Names) -> str:
    return _statement(comparison, names[comparison.pairing.arm.label], names[comparison.pairing.baseline.label])


def _does_dropout_help(answer: Answer, names: Names) -> str | None:
    if (comparison := answer.help) is None or comparison.difference is None:
        return None
    subject = "Scheduled dropout" if answer.row.role.unscheduled else "Dropout"
    if comparison.outcome == Finding.tie:
        return f"{subject} makes no detectable difference: {_between_schedules(comparison, names)}."
    if not answer.helps and comparison is not answer.best_against_none:
        subject = "Constant dropout"  # a schedule may not
    return f"{subject} {'helps' if answer.helps else 'hurts'}: {_between_schedules(comparison, names)}."


def _schedules_that(finding: Finding, answer: Answer) -> list[Comparison]:
    """Against constant dropout, the furthest ahead first."""
    found = [each for label, each in answer.against_constant.items() if label != "none" and each.outcome == finding]
    return sorted(found, key=lambda each: -each.pairing.arm.score.sign * each.difference.mean if each.difference else 0)


def _does_a_schedule_win(answer: Answer, names: Names) -> str | None:
    for finding in (Finding.better, Finding.tie, Finding.worse):
        if found := _schedules_that(finding, answer):
            first, *others = sorted(found, key=lambda each: each.pairing.arm.label != answer.best)
            name, size = names[first.pairing.arm.label], _size(first)
            text = {
                Finding.better: f"A schedule beats constant dropout: {name} is better by {size}",
                Finding.tie: f"No schedule beats constant dropout: {_statement(first, name, 'it')}",
                Finding.worse: f"No schedule beats constant dropout: {name} is worse by {size}",
            }[finding]
            rest = [names[each.pairing.arm.label] for each in others]
            return f"{text}; likewise {listed(rest)}." if rest else f"{text}."
    return None


def choice_name(answer: Answer, names: Names) -> str:
    assert answer.choice
    name, cell = names[answer.choice.arm.label], chosen_cell(answer.choice)
    return f"{name} with {cell}" if cell else name


def _what_to_use(answer: Answer, names: Names) -> str | None:
    if answer.best is None:
        return None
    use = f"Use {choice_name(answer, names)}"
    if answer.row.data.val and answer.schedule == answer.best:
        return f"{use}, the best on validation."
    if answer.row.data.val and answer.best == "none":
        return f"{use}: {names[answer.best]} leads on validation, but is worse on test."
    if answer.row.data.val:
        return f"{use}, the simpler choice: {names[answer.best]} leads on validation, but is no better on test."
    has_a_tie = _schedules_that(Finding.tie, answer) if answer.schedule == "constant" else not answer.helps
    return f"{use}, the simpler choice." if has_a_tie and answer.schedule in ("none", "constant") else f"{use}."


def _of_one_schedule(answer: Answer, label: str, names: Names) -> str:
    text = f"Only {names[label]} was run, so no schedules are compared."
    if (choice := answer.choices.get(label)) is None:
        return text
    score, found = choice.arm.score, level(choice.arm, answer.row.default_metric)
    mean = with_unit(number(choice.arm.mean(answer.row.default_metric), score.decimals), score.unit)
    result = f"test {score.name} is {mean}" + (f" ±{number(found.margin, score.decimals)}" if found else "")
    if cell := chosen_cell(choice):
        return f"{text} Use {cell}, the best of {len(answer.block.rows):,} cells on validation: its {result}."
    return f"{text} Its {result}."


def _no_answer(answer: Answer) -> str:
    constants = [row.arms["constant"] for row in answer.block.rows if "constant" in row.arms]
    if "constant" not in answer.choices and any(arm.finished and not arm.troubles["diverged"] for arm in constants):
        return "There is no verdict: choosing constant's cell takes a seed that is finished in all of its cells."
    comparisons = [*answer.against_constant.values(), *filter(None, [answer.best_against_none])]
    obstacles = dict.fromkeys(each.outcome for each in comparisons if isinstance(each.outcome, Obstacle))
    return f"There is no verdict: {'; '.join(obstacles) or 'constant has no result to compare with'}."


def findings(answer: Answer, names: Names) -> list[str]:
    """What test shows."""
    return list(filter(None, [_does_dropout_help(answer, names), _does_a_schedule_win(answer, names)]))


def _sentences(answer: Answer, names: Names) -> str:
    if not any(row.has_results for row in answer.block.rows):
        return "There is no answer: no seed has finished."
    if len(labels := schedules_of(answer.block.rows)) == 1:
        return _of_one_schedule(answer, labels[0], names)
    found = findings(answer, names)
    sentences = [*(found or [_no_answer(answer)]), _what_to_use(answer, names)]
    if found and answer.block.axes:
        sentences.append(f"Each schedule is at its best of {len(answer.block.rows):,} cells, as in `report --tuned`.")
    return " ".join(filter(None, sentences))


def _summary(answers: Sequence[Answer], names: Names) -> str:
    """Of a recipe's many settings."""
    helped = [answer.help for answer in answers if answer.help and answer.helps]
    wins = [found[0] for answer in answers if (found := _schedules_that(Finding.better, answer))]
    findings = []
    if any(answer.help and answer.help.difference for answer in answers):
        findings.append(f"dropout helps in {len(helped)}" + (f" ({_sizes(helped)})" if helped else ""))
    if any(_schedules_that(finding, answer) for answer in answers for finding in Finding):
        findings.append(f"a schedule beats constant in {len(wins)}" + (f" ({_sizes(wins)})" if wins else ""))
    of_all = f"Of {counted(len(answers), 'setting')}"
    sentences = [f"{of_all}, {' and '.join(findings) or 'none has a verdict on schedules'}."]
    if findings and (uses := Counter(answer.schedule for answer in answers if answer.schedule)):
        sentences.append(f"Use {listed([f'{names[label]} in {count}' for label, count in uses.most_common()])}.")
    if not any(answer.row.data.val for answer in answers) and len({answer.row.content for answer in answers}) == 1:
        remedy = "split; set dataset.val_size" if answers[0].row.record.maker == "engine" else "score, `val`"
        sentences.append(f"Choosing among the settings takes a validation {remedy}.")
    return " ".join(sentences)


def is_summed_up(family: Sequence[Answer]) -> bool:
    has_nothing_to_say = not any(answer.against_constant or answer.best for answer in family)
    return len(family) > (1 if has_nothing_to_say else MOST_ANSWERS)


def answer_paragraphs(answers: Sequence[Answer], names: Names) -> list[str]:
    """One for each answer, or for each recipe that has many. Each is named if there are several."""
    parts = []
    for family in grouped(answers, lambda answer: answer.row.family):
        if is_summed_up(family):
            parts.append(([row for answer in family for row in answer.block.rows], _summary(family, names)))
        else:
            parts += [(answer.block.rows, _sentences(answer, names)) for answer in family]
    if len(parts) == 1 and not answers[0].row.seeds_only:
        return [parts[0][1]]
    titles = block_titles([rows for rows, _ in parts])
    return [f"{title}: {text}" for title, (_, text) in zip(titles, parts, strict=True)]


def baseline_paragraph(wording: Wording) -> str:
    """The answer to `--baseline`."""
    comparisons = wording.verdict.comparisons
    if not (judged := [each for each in comparisons if each.difference]):
        return f"There is no verdict against {wording.baseline}."
    if len(judged) == 1:
        return f"On test, {_statement(judged[0], wording.name(judged[0].pairing), wording.baseline)}."
    clauses = []
    for alike in grouped(judged, lambda each: wording.name(each.pairing)):
        findings = []
        for finding, verb in ((Finding.better, "is better"), (Finding.worse, "is worse"), (Finding.tie, "ties")):
            if found := [each for each in alike if each.outcome == finding]:
                count = f" in {len(found)} of {len(alike)}" if len(alike) > 1 else ""
                findings.append(verb + count + ("" if finding == Finding.tie else f" ({_sizes(found)})"))
        clauses.append(f"{wording.name(alike[0].pairing)} {listed(findings)}")
    return f"Against {wording.baseline}, {'; '.join(clauses)}."
