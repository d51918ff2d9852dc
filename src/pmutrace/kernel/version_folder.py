"""Let lttng-analyses find the tracer's version in a channel's folder.

Without the version, lttng-analyses fails at the first wake-up event. It looks for metadata only in a folder
whose name ends in "kernel", at or below the folder that it is given. The session's own `kernel` folder cannot
have metadata, because babeltrace2 would then not find the channels below it. So a channel gets a hidden
folder `.kernel`, which other readers skip.
"""

from pmutrace.trace import model, private
from pmutrace.trace.clock import Clock
from pmutrace.trace.ctf1 import metadata


def write(channel_folder: str, layout: model.Layout, clock: Clock) -> None:
    wakeups = tuple(event for event in layout.events if event.name.startswith("sched_wak"))
    if wakeups:
        private.make_folder(folder := f"{channel_folder}/.kernel")
        metadata.publish(folder, metadata.render(layout._replace(events=wakeups), clock))
