"""Takes one tour of the console in Chromium, and prints the pages that it saw."""

import base64
import hashlib
import json
import os
import signal
import subprocess
import sys

from webdriver import ENTER, chromium

orders = json.loads(sys.argv[2])
origin = orders["link"].split("#")[0]


def every_page(b):
    markup = orders["markup"]
    b.press("#sign-out")
    b.expect("agtp-host console", without=["notes"])
    b.drive("/se/log", {"type": "browser"})
    b.go(orders["link"])
    b.page("agents", "notes", "Tier 1", "Tier 2", "Suspended", "Awake", "Asleep", markup)
    assert "token" not in b.drive("/url")

    b.press("option[value=suspended]")
    b.expect("notary", without=["notes"])
    b.press("option[value=parked]")
    b.expect("No agent", without=["notary"])
    b.click("Agents")
    b.expect("notes")
    b.type("q", "OTAR")
    b.expect("notary", "1 shown")
    owner = b.texts("td[data-title=Owner]")
    b.click("notary")
    b.page("agent", "Tier 1", "log-anchored", "a: b, c", "Activated", "trust score", "Issued")
    b.expect(f"Owner\n{owner[0]}", "by the registrar key", f"Claimed, and not checked: {markup}")
    b.drive("/back", {})
    b.expect("notary", "1 shown")

    b.click("Agents")
    b.click("diary")
    b.press("button[name=state]")
    b.page("state", "monday", markup, without=["Show state"])

    b.click("Agents")
    b.click("notes")
    b.click("3 records")
    marks = ["✓ Signed", "✓ Linked", "✓ In log"]
    b.page("chain", "SET /agents/notes/notes/a", "writer", *marks, without=["✗"])
    b.click("Trace")
    b.type("id", orders["run"] + ENTER)
    b.page("record", "SUBMIT /trip", "Step 1", "Step 2", "Undo of step 1", without=["✗"])
    assert len(b.texts(".tree ul > li")) == 3
    b.go(f"{origin}#/record?id={orders['delegation']}")
    b.expect("DELEGATE /", "QUERY /agents/probe/tallies", "boss → probe", without=["✗"])
    assert len(b.texts(".tree ul > li")) == 1
    b.click("Escalations")
    b.page("escalations", "scope limit", "writer", markup)
    b.click("Runs")
    b.page("runs", "Failed", "Waiting", "recipe trip", "SUBMIT /conversations")
    b.type("agent", "LER" + ENTER)
    b.expect("SUBMIT /conversations", without=["recipe trip"])
    b.press("tbody a")
    b.page("run", "Waiting for", "The signal go", "first", "left", "INSERT /agents/bank/postings")
    assert len(b.texts(".track")) == 5
    b.go(f"{origin}#/run?id={orders['run']}")
    b.expect("Why it ended", "composition_failed", "undo: REMOVE")
    b.go(f"{origin}#/runs?agent=notary")
    b.expect("no such run")
    b.click("Live")
    b.page("live", "Replies / s\n0")

    assert b.drive("/se/log", {"type": "browser"}) == []
    loaded = b.run("performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(origin) for url in loaded)


def an_audit(b):
    def follow(term):
        b.drive(b.element("xpath", f"//dt[.='{term}']/following-sibling::dd[1]//a") + "/click", {})

    b.click("Log")
    b.type("principal", "sam" + ENTER)
    b.expect("sam", "Older →", without=["pat"])
    b.click("Older →")
    b.until(lambda: len(b.texts("tbody tr")) == 10)
    b.drive("/back", {})
    b.until(lambda: len(b.texts("tbody tr")) == 50)
    b.press("tbody tr:last-child a")
    b.expect("Links")
    b.drive("/back", {})
    b.until(lambda: len(b.texts("tbody tr")) == 50 and b.run("scrollY") > 500)
    b.drive("/refresh", {})
    b.until(lambda: len(b.texts("tbody tr")) == 50 and b.run("scrollY") > 500)
    address = b.drive("/url")
    b.drive("/window", b.drive("/window/new", {"type": "tab"}))
    b.go(address)
    b.expect("sam", without=["pat"])

    b.type("since", "soon" + ENTER)
    b.expect("since:", without=["SUBMIT"])
    b.type("since", "1d")
    b.type("principal", "pat")
    b.type("caller", "er" + ENTER)
    b.expect("more than one agent")
    b.click("writer")
    b.page("log", "SUBMIT /refunds", "202", without=["sam"])

    call = b.texts("tbody tr:last-child a")[0]
    b.click("Trace")
    b.type("id", call + ENTER)
    b.page("links", "202", "CONFIRM / (accepted) by reader", "Host reloaded")
    follow("Next")
    b.until(lambda: b.texts(".tree summary a")[0] != call)
    follow("Previous")
    b.until(lambda: b.texts(".tree summary a")[0] == call)
    follow("Run")
    b.expect("Completed", "approval")
    b.click("Runs")
    b.expect("recipe asks")
    run = b.texts("tbody a")[0]
    b.click("Trace")
    b.type("id", run + ENTER)
    b.expect("SUBMIT /peeks", "Undo of step 1")
    b.press(".tree ul summary a")
    b.expect("Parent", without=["Undo of"])
    follow("Parent")
    b.expect("Undo of step 1")

    b.go(f"{origin}#/run?id={orders['rejected'][-12:]}")
    b.page("rejected", "approval-rejected")
    assert b.texts("td[data-title=Status]") == ["completed", "failed", "completed"]
    b.go(f"{origin}#/run?id={orders['misrouted']}")
    b.expect("step-misrouted")
    assert b.texts("td[data-title=Status]") == ["completed", "failed", "completed"]
    b.go(f"{origin}#/agents?q={orders['writer'][:12]}")
    b.expect("writer", "1 shown")
    b.click("Log")
    b.press("option[value=event]")
    b.page("events", "Host reloaded", "the host", "Issued")


def escalations(b):
    b.click("Escalations")
    amounts = []
    for page in range(5):
        b.expect(str(2**64 - 1 - 50 * page))
        amounts += [json.loads(text)["amount"] for text in b.texts("section > pre")]
        if page < 4:
            b.click("Next →")
    assert amounts == [2**64 - 1 - number for number in range(205)]
    b.page("last", "\\u202e321", without=["Next →"])
    path = f"{orders['programs']}{os.pathsep}{os.environ['PATH']}"
    shell = ["sh", "-c", b.texts(".command")[-2]]
    subprocess.run(shell, check=True, stdout=sys.stderr, cwd="/", env={"PATH": path})


def a_hang(b):
    b.click("Live")
    b.page("failing", "INSERT /tallies", "SET /notes/{key}", "455")
    assert b.texts("td[data-title=Agent]") == ["probe", "notes"]
    os.kill(orders["process"], signal.SIGSTOP)
    try:
        b.page("hung", "does not answer", "Its last answer", without=["Replies"])
    finally:
        os.kill(orders["process"], signal.SIGCONT)
    b.expect("Replies", without=["does not answer"])


def damage(b):
    assert b.run("location.protocol") == "https:"
    b.click("notes")
    b.click("4 records")
    b.page("marks", "Cannot be read")
    assert [text.split("\n") for text in b.texts(".marks")] == [
        ["✗ Not signed", "✗ Not linked", "✓ In log"],
        ["✓ Signed", "✗ Not linked", "✓ In log"],
        ["✗ Not signed", "✓ Linked", "✓ In log"],
        ["✓ Signed", "✓ Linked", "✓ In log"],
    ]
    b.press("tbody a")
    b.expect("Cannot be read", "✗ Not signed", "Previous")


def a_sign_in(b):
    def sign_in(**claims):
        with open(orders["who"], "w") as who:
            json.dump(
                {"sub": "1", "email": "ana@example.com", "email_verified": True} | claims, who
            )
        b.go(origin)
        b.press("#sign-in")

    b.press("#sign-out")
    b.page("sign-in", "Sign in with")
    for claims, refusal in [
        ({"email": "bo@example.com"}, "may not sign in"),
        ({"email_verified": False}, "has not verified"),
        ({"aud": "another"}, "does not hold"),
        ({"nonce": "old"}, "another attempt"),
    ]:
        sign_in(**claims)
        b.until(lambda: refusal in "".join(b.texts("main")))  # noqa: B023
    b.go(f"{origin}?code=code+0&state=forged")
    b.expect("not begun in this tab")
    sign_in()
    b.until(lambda: b.texts("fieldset"))
    b.page("deciding", "for-ana", without=["for-the-operator"])
    headers = "headers: {{Authorization: 'Bearer ' + sessionStorage.token}}"
    ask = "fetch('/api/{}', {{" + headers + ", {}}}).then(it => it.status)"
    other = json.dumps({"escalation_id": orders["other"], "approve": True})
    assert b.run(ask.format("agents", "")) == 403
    assert b.run(ask.format("decisions", f"method: 'POST', body: '{other}'")) == 403
    b.press("fieldset button")
    b.expect("Approved")


def trust(certificate):
    """The flag that makes Chromium accept this one key, and no other."""
    command = ["openssl", "x509", "-in", certificate, "-pubkey", "-noout"]
    pem = subprocess.run(command, capture_output=True, check=True).stdout
    key = base64.b64decode(b"".join(pem.splitlines()[1:-1]))
    pin = base64.b64encode(hashlib.sha256(key).digest()).decode()
    return f"ignore-certificate-errors-spki-list={pin}"


with chromium(*map(trust, filter(None, [orders.get("certificate")]))) as browser:
    browser.go(orders["link"])
    browser.expect("operator")
    globals()[sys.argv[1]](browser)
print(json.dumps(browser.seen))
