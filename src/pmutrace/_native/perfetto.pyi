"""Write the events and slices of one CTF trace as Perfetto's packets."""

from collections.abc import Callable

def draw(
    run: Callable[[object], object],
    callbacks: object,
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
    drawn_periods: tuple[tuple[int, int], ...],
    first_tids: tuple[tuple[int, int], ...],
) -> tuple[int, int, int, int]:
    """Draw one CTF trace.

    `run` must fold the trace, with its one argument as the listener. `callbacks` is a `Callbacks`. Each of
    `classes` is a `Class`, whose slots and shapes are not checked. `keys` has the interned names of the
    arguments `inexact`, `resumed` and `tid`. `numbers` has the machine's number, and the last odd numbers
    that were given to a track and to a name. `drawn_periods` has the periods whose scheduling is already
    drawn. `first_tids` has pairs of a stream and its first thread.

    It returns the number of events, the number of those that have no time, and the new last odd numbers of a
    track and of a name.
    """
