"""PushT: a disc pushes a T-shaped block about a 512-unit arena.

The state is the pusher's x, y; the block's x, y and angle; and the pusher's velocity.
"""

from vlwm.tasks.pusht.task import PushT

__all__ = ["PushT"]
