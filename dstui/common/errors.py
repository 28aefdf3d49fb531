"""An InputError is the one error that reaches the user as a line of text."""


class InputError(Exception):
    """dstui cannot use some input. The message names the cause."""

    def __init__(self, message: str, exit_status: int = 2) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def reason(error: BaseException) -> str:
    """It returns an error's message without the errno and the repeated path."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
