"""The one exception that reaches users without a traceback."""


class InputError(ValueError):
    """A file, argument or setting that cannot be used. The message names the cause and the cure."""
