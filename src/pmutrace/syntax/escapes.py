"""Escape the characters of a name that are invisible, or that would disturb the text around them."""

# Unicode's category Zs, and the two joiners that Persian, Indic scripts and emoji need.
_SPACES_AND_JOINERS = frozenset(
    map(chr, [0xA0, 0x1680, *range(0x2000, 0x200B), 0x200C, 0x200D, 0x202F, 0x205F, 0x3000])
)


def visible(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _SPACES_AND_JOINERS else ascii(c)[1:-1] for c in text)
