"""The errors that a user can cause."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

EXIT_ERROR = 1
EXIT_USAGE = 2
EXIT_FAULT = 3
EXIT_PARTIAL = 4

_EXCERPT_MARGIN = 48


class Error(Exception):
    """Something that the user can put right. The text gives the cause and the remedy."""

    __module__ = "pmutrace"
    exit_status = EXIT_ERROR


class UsageError(Error):
    """An unknown command or option."""

    exit_status = EXIT_USAGE


class NotCounted(Error, KeyError):
    """A name that is not among a block's counters."""

    def __str__(self) -> str:
        return str(self.args[0])


def pointing_at(text: str, start: int, end: int, cause: str, hint: str = "", *details: str) -> Error:
    """An error that shows `text` with carets under ``text[start:end]``."""
    end = min(end, start + 2 * _EXCERPT_MARGIN)
    left, right = max(0, start - _EXCERPT_MARGIN), end + _EXCERPT_MARGIN
    prefix = "..." if left > 0 else ""
    suffix = "..." if right < len(text) else ""
    excerpt = "".join(c if c.isprintable() else " " for c in text[left:right])
    carets = " " * (len(prefix) + start - left) + "^" * max(1, end - start)
    return Error("\n  ".join([cause, prefix + excerpt + suffix, f"{carets} {hint}".rstrip(), *details]))


def did_you_mean(word: str, known: "Iterable[str]") -> str:
    """A question that offers the names nearest to `word`, or "" if none is near."""
    import difflib

    by_folded = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word[:100].lower(), by_folded, n=3)
    return f"did you mean {' or '.join(repr(by_folded[name]) for name in nearest)}?" if nearest else ""
