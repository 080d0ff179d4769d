"""Keeping the weights that did best on validation episodes."""

import copy
from typing import Any

from vlwm.model.stage import Stage

_MARGIN, _PATIENCE, _UNRIPE_SHARE = 0.05, 3, 0.3


class Best:
    def __init__(self, stage: Stage, saved: dict[str, Any] | None) -> None:
        self.parts = stage.judged_by if stage.optim.keep_best else {}
        self.ripe = _UNRIPE_SHARE * stage.steps
        """Before this update a network that has learned little may score well by guessing the mean."""
        self.state: dict[str, Any] = saved or {}

    def record(self, row: dict[str, Any]) -> None:
        for measure, part in self.parts.items() if row["update"] >= self.ripe else ():
            best = self.state.get(measure)
            # Within the margin, validation is only noise, and later weights have annealed further.
            if best is None or row[measure] <= best["least"] + _MARGIN * abs(best["least"]):
                least = min(row[measure], best["least"] if best else row[measure])
                weights = copy.deepcopy(part.state_dict())
                self.state[measure] = {"least": least, "update": row["update"], "worse": 0, "weights": weights}
            else:
                best["worse"] += 1

    @property
    def overfitting(self) -> bool:
        return bool(self.state) and all(best["worse"] > _PATIENCE for best in self.state.values())

    def restore(self) -> list[int]:
        """Returns the updates whose weights are kept."""
        for measure, best in self.state.items():
            self.parts[measure].load_state_dict(best["weights"])
        return sorted({best["update"] for best in self.state.values()})
