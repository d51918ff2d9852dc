"""The options --begin and --end."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError, Namespace

from pmutrace.analysis.window import SINCE_EPOCH, SINCE_MIDNIGHT, SINCE_START, Choice, Moment
from pmutrace.cli import values
from pmutrace.cli.arguments import Parser

_SECOND = 10**9
_CLOCK = r"(?:(\d{4}-\d\d-\d\d)[ t])?(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)? ?(z|[+-]\d\d:?\d\d)?"
_FORMS = "a time into the trace (1.5s, 200ms), a time of day (14:03:07.25), or ns since the epoch"


def add_options(parser: Parser) -> None:
    parser.add_argument("--begin", metavar="T", type=_moment, help=f"leave out what is before T: {_FORMS}")
    parser.add_argument("--end", metavar="T", type=_moment, help="leave out what is after this time")


def chosen(args: Namespace) -> Choice:
    return Choice(args.begin, args.end)


def _moment(text: str) -> Moment:
    plain = text.strip().strip("[]").lower().removeprefix("+")
    try:
        if found := re.fullmatch(_CLOCK, plain):
            return _clock_time(*found.groups())
        if plain.isdecimal() and 16 <= len(plain) <= 19:
            return Moment(SINCE_EPOCH, int(plain))
        ns = values.duration(plain, bare_unit="s")
    except (ArgumentTypeError, ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not {_FORMS}") from None
    # 10^18 ns is about thirty years. No trace lasts that long, so such a time counts from the epoch.
    return Moment(SINCE_EPOCH if ns >= _SECOND * _SECOND else SINCE_START, ns)


def _clock_time(
    date: str | None, hour: str, minute: str, second: str | None, fraction: str | None, zone: str | None
) -> Moment:
    from datetime import datetime

    if zone and not date:
        raise ValueError("a zone needs a date")
    text = f"{date or '2000-01-01'}T{hour:0>2}:{minute}:{second or '00'}{(zone or '').upper()}"
    moment, ns = datetime.fromisoformat(text), int((fraction or "").ljust(9, "0"))
    if date:
        return Moment(SINCE_EPOCH, max(0, int(moment.timestamp())) * _SECOND + ns)
    return Moment(SINCE_MIDNIGHT, (moment.hour * 3600 + moment.minute * 60 + moment.second) * _SECOND + ns)
