"""Drive headless Chromium over its DevTools pipe, with no network."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

_FLAGS = """
    --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --remote-debugging-pipe --hide-scrollbars
    --disable-background-networking --disable-component-update --disable-default-apps --disable-extensions
    --disable-sync --disable-domain-reliability --disable-breakpad --no-pings --no-proxy-server --no-first-run
"""
_PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, profile):
        # Chromium takes commands on descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", "chromium", *_FLAGS.split()]
        self._process = subprocess.Popen(
            [*command, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"HOME": str(profile)},
        )
        self._unread, self._events, self._last_id, self._session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _receive(self):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self._events.append(message)
        return message

    def call(self, method, **params):
        self._last_id += 1
        request = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._last_id:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _seen(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def open(self, page, width=1200, height=900):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self._events, self._url = [], Path(page).absolute().as_uri()
        self.call("Page.navigate", url=self._url)
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((e) => e.textContent)")

    def box(self, selector, text=""):
        """Where the first element is whose text starts so, once it is in view."""
        found = (
            f"[...document.querySelectorAll({selector!r})].find((e) => e.textContent.startsWith({text!r}))"
        )
        return self.evaluate(
            f"{found}.scrollIntoView({{block: 'center'}}), {found}.getBoundingClientRect().toJSON()"
        )

    def point(self, selector, text="", across=0.5):
        box = self.box(selector, text)
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector, text=""):
        place = self.point(selector, text)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    @property
    def problems(self):
        """Exceptions, errors in the log, and requests for anything but the page."""
        self.evaluate("0")
        urls = [params["request"]["url"] for params in self._seen("Network.requestWillBeSent")]
        return [
            *self._seen("Runtime.exceptionThrown"),
            *(params for params in self._seen("Runtime.consoleAPICalled") if params["type"] == "error"),
            *(params for params in self._seen("Log.entryAdded") if params["entry"]["level"] == "error"),
            *(url for url in urls if url != self._url and not url.startswith(("data:", "blob:"))),
        ]
