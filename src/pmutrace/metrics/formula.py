"""A formula as a list of steps, which can be evaluated for any counts.

A step is an operator and its operands. Each operand is the index of an earlier step. A part that is used
twice is stored once, so the cost stays in proportion to the text even when metrics refer to each other.
"""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Step = tuple[Any, ...]

# The operand of these three is not an index. It is a number, an input's name, or why there is no value.
NUMBER, INPUT, ABSENT = "number", "input", "absent"
IF, NEGATE = "if", "negate"
PRECEDENCE = {
    "|": 1,
    "^": 2,
    "&": 3,
    "<": 4,
    ">": 4,
    "<=": 4,
    ">=": 4,
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "%": 6,
}
FUNCTIONS = ("min", "max", "d_ratio")
DIVIDES_BY_ZERO = "its formula divides by zero"

_LEAVES = (NUMBER, INPUT, ABSENT)
_TIGHTEST = 7
_OPERATIONS: dict[str, Callable[[float, float], float]] = {
    "|": lambda a, b: bool(a or b),
    "^": lambda a, b: bool(a) != bool(b),
    "&": lambda a, b: bool(a and b),
    "<": lambda a, b: a < b,
    ">": lambda a, b: a > b,
    "<=": lambda a, b: a <= b,
    ">=": lambda a, b: a >= b,
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b if b else math.nan,
    # As in C: of whole numbers, and with the sign of the left one.
    "%": lambda a, b: abs(int(a)) % abs(int(b)) * (-1 if a < 0 else 1) if int(b) else math.nan,
    "min": min,
    "max": max,
    "d_ratio": lambda a, b: a / b if b else 0,
}


def _apply(operator: str, values: list[float]) -> float:
    """Compute one step. NaN means no value, and spreads to the result unless it is in an unused branch."""
    if operator == IF:
        condition, then, otherwise = values
        if math.isnan(condition):
            return math.nan
        return then if condition else otherwise
    if any(map(math.isnan, values)):
        return math.nan
    result = -values[0] if operator == NEGATE else float(_OPERATIONS[operator](*values))
    return result if math.isfinite(result) else math.nan


class Builder:
    """Collects the steps of a formula. A step that depends on no count is computed at once."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._places: dict[Step, int] = {}

    def add(self, operator: str, *operands: Any) -> int:
        step = (operator, *operands)
        if operator not in _LEAVES:
            parts = [self._steps[place] for place in operands]
            if operator == IF and parts[0][0] == NUMBER:
                return int(operands[1] if parts[0][1] else operands[2])
            if all(part[0] == NUMBER for part in parts):
                value = _apply(operator, [part[1] for part in parts])
                step = (ABSENT, DIVIDES_BY_ZERO) if math.isnan(value) else (NUMBER, value)
        if step not in self._places:
            self._places[step] = len(self._steps)
            self._steps.append(step)
        return self._places[step]

    def finish(self, result: int) -> Formula:
        """The formula of one step, without the steps that it does not need."""
        needed = {result}
        for place in range(result, -1, -1):
            if place in needed and self._steps[place][0] not in _LEAVES:
                needed.update(self._steps[place][1:])
        moved = {old: new for new, old in enumerate(sorted(needed))}
        steps = (self._steps[place] for place in moved)
        return Formula([s if s[0] in _LEAVES else (s[0], *(moved[place] for place in s[1:])) for s in steps])


class Formula:
    """A list of steps, whose last one gives the result."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self.inputs: list[str] = list(dict.fromkeys(step[1] for step in steps if step[0] == INPUT))
        self.problem: str = next((step[1] for step in steps if step[0] == ABSENT), "")

    def evaluate(self, counts: Mapping[str, float | None]) -> float | None:
        """The value for these counts. None if an input is missing, or if the result is not finite."""
        values: list[float] = []
        for operator, *operands in self._steps:
            if operator == INPUT:
                if (count := counts.get(operands[0])) is None:
                    return None
                values.append(float(count))
            elif operator in _LEAVES:
                values.append(operands[0] if operator == NUMBER else math.nan)
            else:
                values.append(_apply(operator, [values[place] for place in operands]))
        return values[-1] if math.isfinite(values[-1]) else None

    def renamed(self, names: Mapping[str, str]) -> Formula:
        return Formula([(INPUT, names[step[1]]) if step[0] == INPUT else step for step in self._steps])

    def text(self) -> str:
        """Text that parses to the same formula, and names only its inputs."""
        texts: list[tuple[int, str]] = []

        def operand(place: int, least: int) -> str:
            precedence, text = texts[place]
            return text if precedence >= least else f"({text})"

        for operator, *parts in self._steps:
            precedence = _TIGHTEST
            if operator == INPUT:
                text = "".join(c if c.isalnum() or c in "_.:" else f"\\{c}" for c in parts[0])
            elif operator in _LEAVES:
                text = repr(parts[0]).removesuffix(".0") if operator == NUMBER else "(0 / 0)"
            elif operator == NEGATE:
                text = f"-{operand(parts[0], _TIGHTEST)}"
            elif operator == IF:
                precedence = 0
                text = f"{operand(parts[1], 1)} if {operand(parts[0], 1)} else {operand(parts[2], 0)}"
            elif operator in FUNCTIONS:
                text = f"{operator}({operand(parts[0], 0)}, {operand(parts[1], 0)})"
            else:
                precedence = PRECEDENCE[operator]
                text = f"{operand(parts[0], precedence)} {operator} {operand(parts[1], precedence + 1)}"
            texts.append((precedence, text))
        return texts[-1][1]
