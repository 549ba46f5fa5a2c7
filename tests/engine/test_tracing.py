import pytest
import torch

from cdrop_cli.engine.fast.programs import Program, bound, programs_of
from tests.engine.packs import NETWORKS, OPTIMIZERS, assert_same, measured, member, pack_of, trained, weights


def runs_of(network):
    return [member(NETWORKS[network], seed, optimizer=OPTIMIZERS[1]) for seed in (0, 0, 1)]


@pytest.mark.parametrize("lowered", [False, True], ids=["as it is", "lowered for the compiler"])
@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_step_traced_on_one_pack_gives_another_the_eager_weights(network, stacked, lowered):
    """The graphs come from other seeds and schedules, so nothing of a lane can have stayed in them."""
    options = {"stacked": stacked, "augment": ["crop", "flip"], "normalize": True}
    others = [member(NETWORKS[network], seed, "anti", OPTIMIZERS[1]) for seed in (5, 6, 6)]
    model = pack_of(others, **options).lanes[0]
    programs = programs_of(model)
    if not lowered:
        programs["step"] = Program(model.step.train, (model.state, model.sources))
    graphs = {name: program.trace() for name, program in programs.items()}

    eager, traced = (pack_of(runs_of(network), **options) for _ in range(2))
    assert not traced.notes and len(traced.lanes) == (1 if stacked else 3)
    for lane in traced.lanes:
        lane.routine = bound(lane, graphs)
    trained(eager), trained(traced)
    for run in range(3):
        assert_same(weights(traced, run), weights(eager, run))
    lane, row = traced.place_of(2)
    torch.testing.assert_close(lane.history.measured["test"][:, row], measured(eager, "test", 2), rtol=1e-3, atol=1e-3)
