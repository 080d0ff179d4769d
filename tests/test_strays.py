import numpy as np
import torch

import vlwm
from vlwm.config import Hardware, presets
from vlwm.training.run import prepare
from vlwm.training.strays import Strays


def test_a_remedy_leads_back_from_its_slip(tworoom):
    """In a world whose latent is the sum of the actions so far, and whose predictor knows it."""
    config = presets.smoke().updated(latent_dim=2, stray=1.0, guide_batch=128)
    model, stages, (train, _, latents) = prepare([tworoom], config, torch.device("cpu"), Hardware())
    moves = ((torch.from_numpy(tworoom.actions).nan_to_num() - model.action_mean) / model.action_std) / 5
    latents.table = moves.cumsum(0) - moves
    latents.table -= latents.table[tworoom.offsets].repeat_interleave(torch.from_numpy(tworoom.lengths), 0)

    def travel(blocks):
        return blocks.unflatten(-1, (5, 2)).mean(-2)

    model.predictor.rollout = lambda context, chunks: lambda blocks: context.latents[:, None] + travel(blocks)
    strays, rows, rng = Strays(model, train, latents, stages[-1].optim), train.block_starts(), np.random.default_rng(0)
    shifts, remedies = strays.draw(rows, True, rng)
    assert 0.3 < shifts.std() < 0.7
    assert (shifts + travel(remedies)).std() < 0.4 * shifts.std()
    assert not any(part.any() for part in strays.draw(rows, False, rng))
    assert not any(part.any() for part in strays.draw(np.intersect1d(rows, tworoom.offsets), True, rng))


def test_a_guide_that_learns_from_strays_is_another_but_as_repeatable(tworoom_file, model, tmp_path):
    first, second = (vlwm.train(tworoom_file, tmp_path / name, "smoke", stray=1.5, clock=4).guide for name in "ab")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert not torch.equal(first.prior.net[0].weight, model.guide.prior.net[0].weight)


def test_by_chance_the_same_frame_gets_other_proposals(model, tworoom):
    def distinct_plans(chance):
        agent = vlwm.Agent(model, chance=chance, rounds=0)
        return len({agent.plan(tworoom[0].frames[0], tworoom[1].frames[9]).round(3).tobytes() for _ in range(20)})

    assert distinct_plans(0.0) <= 2, "only the first plan follows no earlier action"
    assert distinct_plans(100.0) > 2
