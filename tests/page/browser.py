"""Headless Chromium, driven through its DevTools pipe."""

import base64
import json
import os
import select
import subprocess

from harness.mailbox import PATIENCE

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    # Its sandbox does not start as root.
    "--no-sandbox",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--no-first-run",
]


class Browser:
    """One tab. `prefix` is a command that puts it in a network namespace."""

    def __init__(self, prefix, directory):
        self.log = directory / "chromium.log"
        command = [*prefix, "chromium", *FLAGS, f"--user-data-dir={directory}/profile"]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"PATH": os.environ["PATH"], "HOME": str(directory)},
            )
        self.unread, self.events, self.sent, self.session = b"", [], 0, {}

    def start(self):
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        """Chromium leaves when its pipe closes."""
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.kill()

    def receive(self):
        while b"\0" not in self.unread:
            ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE)
            more = os.read(self.process.stdout.fileno(), 1 << 20) if ready else b""
            assert more, f"Chromium does not answer:\n{self.log.read_text(errors='replace')}"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.sent += 1
        request = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, width=1200, scheme="light"):
        self.path, self.url = path, path.as_uri()
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        self.events.clear()
        loader = self.call("Page.navigate", url=self.url)["loaderId"]
        loaded = {"name": "load", "loaderId": loader}.items()
        while not any(event.items() >= loaded for event in self.seen("Page.lifecycleEvent")):
            self.receive()
        # What came before this page's start was about the last one.
        start = next(one for one in self.seen("Page.lifecycleEvent") if one["loaderId"] == loader)
        del self.events[: [event["params"] for event in self.events].index(start)]

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        answer = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The value of an expression in `node`, for each element that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map((node) => {expression})")

    def texts(self, selector):
        """What a reader sees in each, with single spaces."""
        return [" ".join(text.split()) for text in self.each(selector, "node.innerText")]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.call("Input.insertText", text=text)

    def complaints(self):
        """Errors, console output, and requests for anything but the page, since it was opened."""
        self.evaluate("0")
        kinds = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        requests = [sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")]
        strays = [url for url in requests if url != self.url]
        return strays + [event for kind in kinds for event in self.seen(kind)]

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        options = {"captureBeyondViewport": True, "clip": {**size, "scale": 1}}
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot", **options)["data"]))
