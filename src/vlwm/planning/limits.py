"""Safe steps: every action stays within the data's range, its change per step and its values."""

import torch
from torch import Tensor

from vlwm.config.search import SafetyConfig
from vlwm.errors import require
from vlwm.model.world_model import WorldModel


class Limits:
    """Pure functions of tensors, on actions in the data's units whose angles are unwrapped. NaN stands for unknown."""

    def __init__(self, model: WorldModel, config: SafetyConfig) -> None:
        self.model, self.habits, self.daring = model, model.habits, config.unfamiliar == "act"
        self.low = model.action_low.fmax(self._asked("low", config.low))
        self.high = model.action_high.fmin(self._asked("high", config.high))
        self.levels = self.habits.levels.nan_to_num()
        self.listed, self.whole = ~self.habits.levels[:, 0].isnan(), self.habits.whole
        step = self.habits.step.fmin(self._asked("max_step", config.max_step))
        # Rounding must not take a sum past the limit, nor keep a switch from its next value.
        slack = 2e-7 * self.low.abs().maximum(self.high.abs())
        self.step = torch.where(self.listed | self.whole, step + slack, (step - slack).clamp(min=0))
        inside = (self.levels >= self.low[:, None]) & (self.levels <= self.high[:, None])
        possible = torch.where(self.whole, self.low.ceil() <= self.high, self.low <= self.high)
        for i in (~torch.where(self.listed, inside.any(1), possible)).nonzero()[:, 0].tolist():
            span = f"{model.action_low[i]:.4g} to {model.action_high[i]:.4g}"
            require(False, f"low and high leave action {i} no value; in the data it runs from {span}.")
        self.discrete = bool((self.listed | self.whole).any())

    def _asked(self, name: str, values: tuple[float, ...]) -> Tensor:
        size = self.model.action_dim
        require(len(values) in (0, 1, size), f"{name} has {len(values)} numbers; give 1, or one for each of {size}.")
        asked = self.model.action_low.new_tensor(values or torch.nan).expand(size)
        return asked if name == "max_step" else self.habits.angles.unwrapped(asked)

    def start(self, latents: Tensor, state: Tensor | None, last: Tensor) -> Tensor:
        """(B, A): what the next action moves from. The `last` one sent; else the joints; else the picture's hint."""
        model, size = self.model, self.model.action_dim
        seen = model.to_actions(model.anchor(latents[:, None]))[:, 0]
        known = torch.where(model.anchor.anchored[:size], seen, torch.nan)
        if state is not None:
            measured = self.habits.angles.unwrapped(state[:, self.habits.follows.clamp(min=0)])
            known = torch.where(self.habits.absolute & (self.habits.follows >= 0), measured, known)
        known = torch.where(last.isnan(), known, last)
        return torch.where(known.isnan(), known, self._allowed(known, self.low, self.high))

    def still(self, start: Tensor) -> Tensor:
        """(B, A): the action that holds the robot where it is."""
        return torch.where(self.habits.absolute, torch.where(start.isnan(), self.model.action_mean, start), 0)

    def safe(self, actions: Tensor, start: Tensor, reached: Tensor, familiar: Tensor, bounded: bool = True) -> Tensor:
        """What to send of a plan (B, T, A). At the goal, or before something unfamiliar, that is to hold still."""
        holds = reached if self.daring else reached | ~familiar
        actions = torch.where(holds[:, None, None], self.still(start)[:, None], actions)
        return self.applied(actions, start) if bounded else actions

    def applied(self, actions: Tensor, start: Tensor) -> Tensor:
        """`actions` (B, T, A), each as near as it may be to what was planned."""
        known = ~start.isnan()
        low, high = torch.where(known, start - self.step, self.low), torch.where(known, start + self.step, self.high)
        safe = []
        for action in actions.unbind(1):
            safe.append(self._allowed(action, low.maximum(self.low), high.minimum(self.high)))
            low, high = safe[-1] - self.step, safe[-1] + self.step
        return torch.stack(safe, 1)

    def _allowed(self, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        action = action.maximum(low).minimum(high)
        if not self.discrete:
            return action
        outside = (self.levels < low[..., None]) | (self.levels > high[..., None])
        gaps = torch.where(outside, torch.inf, (self.levels - action[..., None]).abs())
        nearest = self.levels.expand_as(gaps).gather(-1, gaps.argmin(-1, keepdim=True))[..., 0]
        rounded = action.round().maximum(low.ceil()).minimum(high.floor())
        return torch.where(self.listed, nearest, torch.where(self.whole, rounded, action))
