"""Saying what will happen, before it does."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cdrop_cli.engine.machine import Machine
from cdrop_cli.study.ledger import Ledger
from cdrop_cli.study.packing import PackPlan, company, width
from cdrop_cli.study.runs import Run

_MOST_GROUPS = 6
log = logging.getLogger(__name__)


def _span(shares: Iterable[float]) -> str:
    ordered = sorted(shares)
    return "–".join(dict.fromkeys(f"{100 * share:.4g}" for share in (ordered[0], ordered[-1]))) + "%"


def _in_both_vocabularies(runs: Sequence[Run]) -> str:
    """The paper's p keeps a unit and PyTorch's drops it."""
    groups: dict[str, set[float]] = defaultdict(set)
    for role in (role for run in runs for role in run.roles if role.mean_strength):
        for key, kept in role.settings.items():
            if key.startswith("retain."):
                groups[key.removeprefix("retain.")].add(kept)
    if not groups and any(run.settings.function and run.settings.drops for run in runs):
        return "At full strength: the rates that the function's model is built with."
    if not groups:
        return "No dropout: every layer keeps 100%, drops 0%."
    parts = [f"{group} keeps {_span(kept)}, drops {_span(1 - each for each in kept)}" for group, kept in groups.items()]
    more = f"; and {len(parts) - _MOST_GROUPS} more" if len(parts) > _MOST_GROUPS else ""
    return f"At full strength: {'; '.join(parts[:_MOST_GROUPS])}{more}."


def announce(runs: Sequence[Run], packs: Sequence[PackPlan], ledger: Ledger, machine: Machine) -> None:
    wanted, stored = len(ledger.wanted), len(runs) - len(ledger.wanted)
    if not packs:
        which = "the run is" if stored == 1 else f"all {stored:,} runs are"
        log.info("Nothing to train: %s already in %s.", which, ledger.out)
        return
    log.info("%s", _in_both_vocabularies(runs))
    precisions = " and ".join(sorted({pack.precision for pack in packs if not pack.runs[0].settings.function}))
    if "bf16" in precisions and not machine.native_bf16:
        log.warning("This device has no native bf16, so train.precision: bf16 is far slower than fp32.")
    count = "1 run to train" if wanted == 1 else f"{wanted:,} runs to train"
    if stored:
        count += f" ({stored:,} more already stored)"
    at_once = min(wanted, sum(len(pack.runs) for pack in packs[: width(packs, machine) * company(packs, machine)]))
    where = f"{machine.kind} in {precisions}" if precisions else machine.kind
    log.info("%s, on %s%s.", count, where, f", {at_once} at a time" if wanted > 1 else "")
