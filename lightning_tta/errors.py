"""How the product tells its user about a problem."""

import difflib
import logging
from collections.abc import Iterable

log = logging.getLogger("lightning_tta")


class InputError(ValueError):
    """Something that the user can put right. The message is one line, with the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to a mistyped one, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
