"""The error that users can cause."""


class SlaterankError(Exception):
    """A problem that the user can put right.

    The message names the file, row or key, and the remedy. Commands print it without a traceback.
    """
