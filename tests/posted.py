"""A run that a test posts on this user's board, with no session and no command."""

import os

from pmutrace import open_trace
from pmutrace.control.settings import Run
from pmutrace.session import programs
from pmutrace.trace import clock


class Posted:
    def __init__(self, path, channels):
        path.mkdir()
        self.path = path
        self.run = Run(os.urandom(8).hex(), "test", 1, str(path), clock.measure(), ())
        self.recorder = programs.ProgramRecorder.for_session(self.run)
        self.change(*channels)

    def change(self, *channels):
        self.run = self.run._replace(channels=channels)
        for channel in channels:
            programs.check(channel)
        self.recorder.change(self.run)

    def snapshot(self, output):
        assert self.recorder.snapshot(str(output)) == ()

    def stop(self):
        try:
            return self.recorder.stop()
        finally:
            self.recorder.close()

    def values(self, field="n", *names):
        return [event[field] for event in open_trace(self.path).events(*names)]
