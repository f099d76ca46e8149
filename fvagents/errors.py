"""The one error for bad input."""


class InputError(ValueError):
    """A value, file or request that cannot be served. The message names the cause and what would do."""
