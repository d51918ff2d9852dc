"""Let lttng-analyses find the tracer's version in a channel's folder.

It fails at the first wake-up without one, and looks only in a folder whose name ends in "kernel", at or below
the one that it is given. The session's own `kernel` cannot have metadata: that would hide the channels from
babeltrace2. Other readers pass over a hidden folder.
"""

from pmutrace.trace import model, private
from pmutrace.trace.clock import Clock
from pmutrace.trace.ctf1 import metadata


def write(channel_folder: str, layout: model.Layout, clock: Clock) -> None:
    wakeups = tuple(event for event in layout.events if event.name.startswith("sched_wak"))
    if wakeups:
        private.make_folder(folder := f"{channel_folder}/.kernel")
        metadata.publish(folder, metadata.render(layout._replace(events=wakeups), clock))
