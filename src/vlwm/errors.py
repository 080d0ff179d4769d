"""The error that stands for a user's mistake, as opposed to a bug."""


class VlwmError(ValueError):
    """Bad input or an impossible setting. The message names the cause; the CLI prints it alone."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise VlwmError(message)
