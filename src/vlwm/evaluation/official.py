"""OGBench's protocol: its five goals, in its own environments, drawn by its own renderer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vlwm.config import TrialConfig
from vlwm.evaluation.animation import save_frames
from vlwm.evaluation.rollouts import Transform
from vlwm.model.world_model import WorldModel
from vlwm.planning.agent import Agent
from vlwm.runs import records
from vlwm.runs.records import Outcome
from vlwm.tasks.cube import official
from vlwm.tasks.cube.task import Manipulation

GOALS = range(1, 6)


def trial_seed(config: TrialConfig, episode: int) -> int:
    """Episode `e` has the goal `e % 5 + 1`. No episode of one split is in the other, whatever the seeds."""
    return 2 * (config.seed << 20 | episode) + (config.split == "validation")


@dataclass(frozen=True)
class OfficialRunner:
    model: WorldModel
    fingerprint: str
    task: Manipulation
    config: TrialConfig
    folder: Path
    transform: Transform | None

    @property
    def trial_set(self) -> str:
        """It names no count, so that asking for more episodes adds to those that are there."""
        return f"{self.config.split}-official-seed{self.config.seed}"

    def run(self, label: str, agent: Agent | None, episode: int) -> list[Outcome]:
        """One episode, which ends at its first success. Drawing is nearly all of the cost, so a batch saves nothing."""
        env, seed = official.environment(self.task.layout, False), trial_seed(self.config, episode)
        goal, rng = GOALS[episode % len(GOALS)], np.random.default_rng(seed)
        state, told = env.reset(seed, task_id=goal, render_goal=agent is not None)
        if agent:
            agent.reset(env.step_limit)
            target = self._shown(told["goal_rendered"])
        seen, steps, success = [], 0, False
        while not success and steps < env.step_limit:
            if agent is None:
                action = self.task.random_actions(rng, 1)[0] * (label == "random")
            elif agent.needs_frame:
                seen.append(self._shown(env.render()))
                action = agent.act(seen[-1], target)
            else:
                action = agent.act(None, target)
            state, *_, info = env.step(action.clip(-1, 1))
            steps, success = steps + 1, bool(info["success"])
        outcome = Outcome(
            task=self.task.name,
            method=self.model.config.model.method,
            seed=self.model.config.optim.seed,
            model=self.fingerprint,
            planner=label,
            trial_set=self.trial_set,
            offset=0,
            goal=goal,
            budget=env.step_limit,
            episode=episode,
            source=None,
            start=0,
            success=success,
            solved_at_start=False,
            steps=steps,
            held_at_end=success,
            final_distance=float(f"{self.task.distance(state, told['goal']):.4g}"),
            object_success=None,
        )
        if agent and episode < len(GOALS):  # the first of each goal: nothing is hand-picked
            path = self.folder / records.ANIMATIONS / records.animation_name(outcome)
            save_frames(path, [*seen, self._shown(env.render())], target, [150] * len(seen))
        return [outcome]

    def _shown(self, frame: np.ndarray) -> np.ndarray:
        return self.transform(frame[None])[0] if self.transform else frame
