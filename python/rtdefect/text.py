"""Keeping file and class names as plain text, wherever they are shown."""

_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def printable(text: object) -> str:
    """It cannot steer a terminal, break a page, or fail to encode."""
    return str(text).translate(_CONTROL_CHARACTERS).encode(errors="backslashreplace").decode()


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)
