"""Drives Chromium by WebDriver, for `browse.py`.

With SCREENSHOTS set to a folder, it leaves a light, a dark and a narrow picture of each page there.
"""

import base64
import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

PATIENCE = 30
ENTER = "\ue007"
FLAGS = [
    "headless",
    "no-sandbox",
    "disable-dev-shm-usage",
    "no-proxy-server",
    "window-size=1280,860",
    # No name resolves, so the browser reaches only the host under test.
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Browser:
    def __init__(self, session):
        self.session = session
        self.seen = []

    def drive(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.session + path, data, method=method)
        with direct.open(request, timeout=PATIENCE) as response:
            return json.load(response)["value"]

    def devtools(self, command, **params):
        self.drive("/goog/cdp/execute", {"cmd": command, "params": params})

    def run(self, script):
        return self.drive("/execute/sync", {"script": f"return {script}", "args": []})

    def go(self, url):
        self.drive("/url", {"url": url})

    def element(self, using, value):
        (id,) = self.drive("/element", {"using": using, "value": value}).values()
        return f"/element/{id}"

    def click(self, text):
        self.drive(self.element("link text", text) + "/click", {})

    def press(self, selector):
        self.drive(self.element("css selector", selector) + "/click", {})

    def type(self, name, text):
        field = self.element("css selector", f"input[name={name}]")
        self.drive(field + "/clear", {})
        self.drive(field + "/value", {"text": text})

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map(it => it.innerText)")

    def until(self, holds):
        deadline = time.monotonic() + PATIENCE
        while self.texts("[aria-busy=true]") or not holds():
            assert time.monotonic() < deadline, (self.drive("/url"), self.texts("main"))
            time.sleep(0.05)

    def expect(self, *words, without=()):
        def holds():
            (text,) = self.texts("main")
            return all(word in text for word in words) and not any(it in text for it in without)

        try:
            self.until(holds)
        except AssertionError as error:
            raise AssertionError((words, without)) from error

    def page(self, name, *words, without=()):
        """Also checks it for markup, in both colour schemes, and in a narrow window."""
        self.expect(*words, without=without)
        assert self.texts("main img, main b") == []
        backgrounds = set()
        for scheme in ["dark", "light"]:
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            self.devtools("Emulation.setEmulatedMedia", features=features)
            backgrounds.add(self.run("getComputedStyle(document.body).backgroundColor"))
            self.picture(f"{name}-{scheme}")
        assert len(backgrounds) == 2
        size = {"width": 380, "height": 860, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **size)
        self.picture(f"{name}-narrow")
        boxes = "[...document.querySelectorAll('html, nav, .card, td')]"
        too_wide = self.run(f"{boxes}.filter(it => it.scrollWidth > it.clientWidth + 1).length")
        assert too_wide == 0, name
        self.devtools("Emulation.clearDeviceMetricsOverride")
        self.seen.append(name)

    def picture(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(self.drive("/screenshot")))


@contextlib.contextmanager
def chromium(*flags):
    command = ["chromedriver", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        try:
            found = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            browser = Browser(f"http://127.0.0.1:{next(filter(None, found))[1]}/session")
            options = {"args": [*FLAGS, *flags]}
            wishes = {"goog:chromeOptions": options, "timeouts": {"implicit": 20_000}}
            made = browser.drive("", {"capabilities": {"alwaysMatch": wishes}})
            browser.session += "/" + made["sessionId"]
            try:
                yield browser
            finally:
                browser.drive("", method="DELETE")
        finally:
            driver.terminate()
