"""Goes through the console in Chromium, by WebDriver, and prints the pages that it saw.

With SCREENSHOTS set to a folder, it leaves a light and a dark picture of each page there.
"""

import base64
import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PATIENCE = 30
orders = json.loads(sys.argv[1])
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
seen = []


def drive(path, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(session + path, data, method=method)
    with direct.open(request, timeout=PATIENCE) as response:
        return json.load(response)["value"]


def run(script):
    return drive("/execute/sync", {"script": script, "args": []})


def element(using, value):
    (id,) = drive("/element", {"using": using, "value": value}).values()
    return f"/element/{id}"


def click(text):
    drive(element("link text", text) + "/click", {})


def expect(*words, without=()):
    deadline = time.monotonic() + PATIENCE
    while True:
        text = run("return document.querySelector('main').innerText")
        if all(word in text for word in words) and not any(word in text for word in without):
            return
        assert time.monotonic() < deadline, (words, text)
        time.sleep(0.05)


def page(name, *words, without=()):
    expect(*words, without=without)
    assert run("return document.querySelectorAll('main img, main b').length") == 0
    backgrounds = set()
    for scheme in ["light", "dark"]:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        drive(
            "/goog/cdp/execute",
            {"cmd": "Emulation.setEmulatedMedia", "params": {"features": features}},
        )
        backgrounds.add(run("return getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder, f"{name}-{scheme}.png").write_bytes(base64.b64decode(drive("/screenshot")))
    assert len(backgrounds) == 2
    seen.append(name)


def tour():
    origin, markup = orders["link"].split("#")[0], orders["markup"]
    drive("/url", {"url": origin})
    expect("agtp-host console", without=["notes"])
    drive("/se/log", {"type": "browser"})
    drive("/url", {"url": orders["link"]})
    page("agents", "notes", "Tier 1", "Tier 2", "Suspended", "Awake", "Asleep", markup)
    assert "token" not in drive("/url")

    for value, shown, hidden in [
        ("suspended", "notary", "notes"),
        ("parked", "No agent", "notary"),
    ]:
        drive(element("css selector", f"option[value={value}]") + "/click", {})
        expect(shown, without=[hidden])
    drive("/refresh", {})
    drive(element("css selector", "input") + "/value", {"text": "OTAR"})
    expect("notary", "1 shown")
    click("notary")
    page("agent", "Tier 1", "log-anchored", "a: b, c", "Activated", "trust score", "Issued", markup)

    click("Agents")
    click("diary")
    drive(element("css selector", "button[name=state]") + "/click", {})
    page("state", "monday", markup, without=["Show state"])

    click("Agents")
    click("notes")
    click("3 records")
    page(
        "chain",
        "SET /agents/notes/notes/a",
        "writer",
        "✓ Signed",
        "✓ Linked",
        "✓ In log",
        without=["✗"],
    )
    click("Trace")
    drive(element("css selector", "input.mono") + "/value", {"text": orders["run"] + "\ue007"})
    page("tree", "SUBMIT /trip", "Step 1", "Step 2", "Undo of step 1", without=["✗"])
    assert run("return document.querySelectorAll('.tree ul > li').length") == 3
    drive("/url", {"url": f"{origin}#/tree/{orders['delegation']}"})
    expect("DELEGATE /", "QUERY /agents/", "/tallies", "boss → probe", without=["✗"])
    assert run("return document.querySelectorAll('.tree ul > li').length") == 1
    click("Escalations")
    page("escalations", "scope limit", "writer", markup)
    click("Runs")
    page("runs", "Failed", "Waiting", "recipe trip", "SUBMIT /conversations")
    drive(element("css selector", "option[value=waiting]") + "/click", {})
    expect("SUBMIT /conversations", without=["recipe trip"])
    drive(element("css selector", "tbody a") + "/click", {})
    page("run", "Waiting for", "The signal go", "first", "left", "INSERT /agents/bank/postings")
    assert run("return document.querySelectorAll('td.track').length") == 5
    drive("/url", {"url": f"{origin}#/run/{orders['run']}"})
    expect("Why it ended", "composition_failed", "undo: REMOVE")
    drive("/url", {"url": f"{origin}#/runs//notary/"})
    expect("no such run")
    click("Live")
    page("live", "Replies / s\n0")

    assert drive("/se/log", {"type": "browser"}) == []
    loaded = run("return performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(origin) for url in loaded)


with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
    try:
        port = next(
            m[1] for line in driver.stdout if (m := re.search(r"successfully on port (\d+)", line))
        )
        session = f"http://127.0.0.1:{port}/session"
        flags = [
            "headless",
            "no-sandbox",
            "disable-dev-shm-usage",
            "no-proxy-server",
            "window-size=1280,860",
        ]
        # No name resolves, so the browser reaches only the host under test.
        flags.append("host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        wishes = {"goog:chromeOptions": {"args": flags}, "timeouts": {"implicit": 20_000}}
        session += "/" + drive("", {"capabilities": {"alwaysMatch": wishes}})["sessionId"]
        try:
            tour()
        finally:
            drive("", method="DELETE")
    finally:
        driver.terminate()
print(json.dumps(seen))
