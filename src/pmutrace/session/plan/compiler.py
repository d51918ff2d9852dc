"""Encode a whole plan, in the order in which native/core/plan.c reads it."""

from __future__ import annotations

import os

from pmutrace import __version__
from pmutrace._native import tracer
from pmutrace.control.settings import Calls, Channel, Context, Run
from pmutrace.errors import Error
from pmutrace.session.plan import contexts, rules
from pmutrace.session.plan.encoding import listed, number, optional, string
from pmutrace.trace import clock, model, vocabulary
from pmutrace.trace.ctf1 import metadata

DEFAULT_RING_SIZE = 4 << 20

_NS_PER_TICK = 10**7  # of times(2)


def check(channel: Channel) -> None:
    """Raise Error if programs could not record this channel."""
    if (count := len(contexts.all_of(channel))) > tracer.MAX_CONTEXTS:
        raise Error(
            f"the channel {channel.name!r} has {count} contexts, and the limit is {tracer.MAX_CONTEXTS}"
        )
    rules.encode(channel._replace(rules=tuple(rule._replace(enabled=True) for rule in channel.rules)))
    if counters := contexts.counters_of(channel):
        from pmutrace.counting.contexts import check_thread

        check_thread(counters)


def compile_run(run: Run, *, serial: int, ledger: str, is_inherited: bool, ancestor: int = 0) -> bytes:
    """The plan of a run. `ledger` is the path of the run's ledger, or "" if each user who joins makes one.

    A plan with an `ancestor` is not for joining. It asks that process's descendants to leave a note if they
    have not joined the run by another plan.
    """
    ticks = round(os.times().elapsed * 10**9 / _NS_PER_TICK)
    return b"".join(
        (
            tracer.PLAN_MAGIC.encode(),
            number(tracer.PLAN_VERSION),
            string(run.token),
            string(os.fsencode(run.output)),
            string(__version__),
            fingerprint(run),
            number(serial),
            string(os.fsencode(ledger)),
            number(clock.measure().offset),
            number(clock.now() - ticks * _NS_PER_TICK),
            *map(number, (is_inherited, ancestor, run.scope.pids is not None, run.scope.descendants)),
            listed(map(number, run.scope.pids or ())),
            listed(_channel(run, channel) for channel in run.channels if channel.enabled),
        )
    )


def fingerprint(run: Run) -> bytes:
    """Bytes that appear in a plan only if it was compiled from exactly these settings."""
    return string(repr(run))


def counter_recipe(counters: tuple[Context, ...]) -> bytes:
    if not counters:
        return b""
    from pmutrace.counting.contexts import compile_thread

    return compile_thread(counters)


def _identities(counters: tuple[Context, ...]) -> list[tuple[str, str]]:
    if not counters:
        return []
    from pmutrace.counting.contexts import identity_of

    return [(f"counter_{slot}_identity", identity_of(context)) for slot, context in enumerate(counters)]


def _channel(run: Run, channel: Channel) -> bytes:
    every, counters = contexts.all_of(channel), contexts.counters_of(channel)
    columns = [contexts.column(context, counters) for context in every]
    fields = tuple(
        model.Field(context.field, column.type) for context, column in zip(every, columns, strict=True)
    )
    calls = channel.calls or (Calls() if rules.names_calls(channel) else None)
    shortest = [(vocabulary.MIN_DURATION, calls.min_duration)] if calls and calls.min_duration else []
    common = len({context.field for context in channel.contexts})
    layout = model.Layout(
        "user",
        model.PACKET_CONTEXT,
        fields[:common],
        (),
        env=(
            ("trace_name", run.session),
            *shortest,
            *_identities(counters),
            *model.metrics_env(channel.metrics),
        ),
    )
    ring_size = (channel.buffer_size or DEFAULT_RING_SIZE) if channel.overwrite else 0
    # A task switch needs every counter that any span has, so that counts can be split between tasks.
    for_switches = sum(1 << at for at, context in enumerate(every) if at >= common and context in counters)
    return b"".join(
        (
            *map(string, (channel.name, run.trace_name(channel))),
            *map(number, (ring_size, channel.tracefile_size, channel.tracefile_count, channel.max_size)),
            *map(string, metadata.render_around_env(layout, run.clock)),
            listed(string(counter.field) + string(counter.source) for counter in counters),
            string(counter_recipe(counters)),
            listed(
                column.encoded() + string(metadata.render_member(field))
                for column, field in zip(columns, fields, strict=True)
            ),
            *map(number, (common, for_switches)),
            optional(_calls(calls) if calls else None),
            rules.encode(channel),
        )
    )


def _calls(calls: Calls) -> bytes:
    include, exclude = ("".join(f"{each}\0" for each in group) for group in (calls.include, calls.exclude))
    numbers = b"".join(map(number, (calls.max_depth, calls.c_functions, calls.min_duration)))
    return numbers + string(include) + string(exclude)
