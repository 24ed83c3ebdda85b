"""What cohora raises when the fault is in the input, not in the program."""


class CohoraError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits 2 with it."""


class CohoraWarning(UserWarning):
    """Something about the input that the user should know, though the result stands."""
