"""Patterns in a spec mean what they mean to fnmatch."""

import fnmatch
import itertools

from pmutrace.syntax.globs import compile_glob


def words(letters, longest):
    return ["".join(word) for size in range(longest + 1) for word in itertools.product(letters, repeat=size)]


def test_globs_agree_with_fnmatch():
    names = words("abc]-", 2) + words("ab", 4)
    for pattern in [
        *words("a*?[]!", 4),
        "[a-c]",
        "[!a-b]*",
        "[c-a]",
        "[!c-a]",
        "[a-]",
        "[]-a]",
        "[^a]",
        "*a*b*",
    ]:
        assert list(filter(compile_glob(pattern).match, names)) == fnmatch.filter(names, pattern), pattern
