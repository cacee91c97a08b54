from gputide.core.errors import GputideError


class Refused(GputideError):
    """A service's no. `code` is stable for programs, and `field` names the input at fault if there is one."""

    status = 400

    def __init__(self, code: str, message: str, *, field: str = "") -> None:
        super().__init__(message)
        self.code, self.field = code, field


class Invalid(Refused):
    def __init__(self, field: str, message: str) -> None:
        super().__init__("invalid", message, field=field)


class Forbidden(Refused):
    status = 403


class Conflict(Refused):
    status = 409


class TooLarge(Refused):
    status = 413


class Unrunnable(Refused):
    status = 422
