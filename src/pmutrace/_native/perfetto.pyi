"""Write the events and slices of one CTF trace as Perfetto's packets."""

from collections.abc import Callable

def draw(
    run: Callable[[object], object],
    questions: object,
    classes: tuple[tuple[object, ...], ...],
    first_class: int,
    counter_keys: tuple[int, ...],
    keys: tuple[int, ...],
    numbers: tuple[int, int, int],
    begin: int,
    is_per_cpu: bool,
    has_switches: bool,
    follows_tasks: bool,
    priority_offset: int,
    claims: tuple[tuple[int, int], ...],
    first_tids: tuple[tuple[int, int], ...],
) -> tuple[int, int, int, int]:
    """The numbers of events and of those with no time, and the last odd numbers of a track and of a name.

    `run` must fold the trace, with its argument as the listener. `questions` is a `Questions`, and each
    class a `Class`, whose slots and shapes are trusted. `keys` are the interned names of the arguments
    inexact, resumed and tid. `numbers` are the machine's, and the last odd ones of a track and of a name.
    `claims` are the times whose scheduling is drawn already. `first_tids` has pairs of a stream and a thread.
    """
