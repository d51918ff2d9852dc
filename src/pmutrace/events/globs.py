"""Look tracepoints up by name or glob, quickly enough for thousands of globs in one spec."""

from __future__ import annotations


class Names(dict[str, list[tuple[str, str]]]):
    """Maps a name to its tracepoints. Matches are cached, so fill it before calling `matching`."""

    def __init__(self) -> None:
        self._matches: dict[str, set[str]] = {}
        self._holding: dict[str, set[str]] = {}

    def matching(self, pattern: str) -> set[str]:
        if pattern not in self._matches:
            from pmutrace.syntax.globs import compile_glob

            # Narrow the search first: a name can match only if it contains the pattern's literal text.
            plain = (
                pattern.partition("[")[0] + "*" + pattern.rpartition("]")[2] if "[" in pattern else pattern
            )
            words = plain.replace("?", "*").split("*")
            pieces = {word[at : at + 2] for word in words for at in range(max(len(word) - 1, 1))}
            candidates = set.intersection(*sorted(map(self._names_holding, pieces), key=len))
            self._matches[pattern] = set(filter(compile_glob(pattern).match, candidates))
        return self._matches[pattern]

    def _names_holding(self, piece: str) -> set[str]:
        if piece not in self._holding:
            self._holding[piece] = {name for name in self if piece in name}
        return self._holding[piece]


class Index:
    def __init__(self, tracepoints: list[tuple[str, str]]) -> None:
        self.subsystems, self.names, self.bare = Names(), Names(), Names()
        for pair in tracepoints:
            subsystem, name = pair
            self.subsystems.setdefault(subsystem, []).append(pair)
            self.names.setdefault(name, []).append(pair)
            # LTTng writes `sched_switch`, and puts the subsystem before a name that lacks it.
            self.bare.setdefault(name, []).append(pair)
            if not name.startswith(subsystem):
                self.bare.setdefault(f"{subsystem}_{name}", []).append(pair)
