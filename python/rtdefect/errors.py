"""The errors that a user can cause and cure. Anything else that escapes is a bug in rtdefect."""


class RtdefectError(Exception):
    """Base of all the errors below. The command line prints its message and exits with 2."""


class InputError(RtdefectError, ValueError):
    """A frame, picture, data set or option cannot be used as given."""


class FormatError(RtdefectError):
    """A checkpoint, model or engine is missing, damaged, or cannot be read."""


class NewerFormatError(FormatError):
    """The file is sound, but needs a newer release."""


class UnavailableError(RtdefectError):
    """This machine lacks an optional package, a driver or a GPU."""


class VerificationError(RtdefectError):
    """A model or engine does not give the answers that it should."""


class InferenceError(RtdefectError):
    """A backend failed while running. The frames in that call were not inspected."""
