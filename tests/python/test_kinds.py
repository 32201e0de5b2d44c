"""Endpoints that are declared beside their functions, on a real host."""

import re
import time
from dataclasses import dataclass

import pytest
from agtp_host import Kind
from agtp_host.client import DeclaredError, Forbidden, InvalidRequest, Refused
from agtp_host.testing import FakeAgent, TestHost

ORDERS = "/agents/shop/orders"


def logged(host, words):
    """The log's line with these words. A thread of the host's writes the log."""
    deadline = time.monotonic() + 60
    while words not in host.log:
        assert time.monotonic() < deadline, host.log
        time.sleep(0.01)
    return next(line for line in host.log.splitlines() if words in line)


def test_types_give_the_schemas_and_the_values(host):
    tools = {tool["path"]: tool for tool in host.call("DISCOVER", "/agents/shop/tools").body}
    buy, redeem = tools[ORDERS], tools["/agents/shop/coupons"]
    assert (buy["description"], buy["required_scopes"]) == ("Takes an order.", ["shop:buy"])
    line = buy["input_schema"]["properties"]["lines"]["items"]
    assert (line["required"], line["properties"]["item"]["description"]) == (
        ["item"],
        "What to buy.",
    )
    assert (buy["semantic"]["impact"], buy["semantic"]["capability"]) == (
        "reversible",
        "transaction",
    )
    assert (redeem["description"], redeem["semantic"]["confidence"]) == ("Redeem.", 0.5)

    order = {
        "lines": [{"item": "a"}, {"item": "b", "size": "large"}],
        "due": "2031-01-02T03:04:05Z",
    }
    assert host.call("BUY", ORDERS, order).body == {"sizes": ["small", "large"], "year": 2031}
    assert host.call("SUBMIT", "/agents/shop/coupons", {"code": "TEA"}).body == {
        "code": "TEA",
        "kind": "sale",
    }
    assert host.call("FETCH", "/agents/shop/keys/{key}", {"key": "orders"}).body == 1


def test_what_does_not_fit_is_refused_and_changes_nothing(host):
    for method, path, bad, field in [
        ("BUY", ORDERS, {"lines": [{"item": 1}]}, "lines/0/item"),
        ("BUY", ORDERS, {"lines": [{"item": "a", "sise": "small"}]}, "lines/0/sise"),
        ("BUY", ORDERS, {"lines": [], "due": "soon"}, "due"),
        ("SUBMIT", "/agents/shop/coupons", {"code": "A"}, "code"),
        ("SUBMIT", "/agents/shop/coupons", {"code": "tea"}, "code"),
        ("SUBMIT", "/agents/shop/coupons", {"code": "TEA", "giver": {"nam": "x"}}, "giver/nam"),
    ]:
        with pytest.raises(InvalidRequest) as refused:
            host.call(method, path, bad)
        assert refused.value.body["errors"][0]["field"] == field
    with pytest.raises(DeclaredError, match="empty"):
        host.call("BUY", ORDERS, {"lines": []})
    with pytest.raises(Forbidden):
        host.agent("ada", scope=["shop:look"]).call("BUY", ORDERS, {"lines": [{"item": "a"}]})
    with pytest.raises(Refused, match="500"):
        host.call("QUERY", "/agents/shop/wrong")
    assert host.state("shop") == {}


def test_a_handler_knows_its_agent(host):
    host.agent("branch", kind="shop", settings={"city": "Oslo"})
    reply = host.call("QUERY", "/agents/branch/selves")
    assert reply.body == ["branch", reply.receipt.record["agent_id"], {"city": "Oslo"}]


def test_log_lines_carry_the_agent_and_the_audit_id(host):
    audit_id = host.call("SUBMIT", "/agents/shop/noise", {"key": "a\x1b[2Jb"}).receipt.audit_id
    for words in ("printed a\ufffd[2Jb", "logged", "on stderr"):
        assert logged(host, words).endswith(f"agent=shop audit_id={audit_id}")

    slow = host.call("SUBMIT", "/agents/shop/noise", {"key": "slow"}).receipt
    assert logged(host, "printed slow").endswith(f"response_id={slow.record['response_id']}")
    assert f"audit_id={slow.audit_id} response_id={slow.record['response_id']}" in logged(
        host, "earlier lines"
    )

    with pytest.raises(Refused) as failed:
        host.call("SUBMIT", "/agents/shop/noise", {"key": "fail"})
    logged(host, f"ValueError: no ink agent=shop audit_id={failed.value.receipt.audit_id}")
    assert re.findall(r'File "\S*?([^/]+)", line \d+, in (\w+)', host.log) == [
        ("shop.py", "noise"),
        ("shop.py", "helper"),
    ]


def test_the_clock_moves_reminders_and_sleeps_and_a_replay_logs_nothing_again(host):
    host.agent("kiosk", kind="shop", scope=["shop:buy"])
    host.call("SCHEDULE", "/agents/kiosk/ticks")
    run = host.start("SUBMIT", "/agents/shop/cases", {"key": "sleep"})
    assert run.settled()["status"] == "waiting"
    logged(host, "the case begins")
    host.advance(3601)
    assert (host.state("kiosk"), run.show()["status"]) == ({"orders": 1}, "waiting")
    host.restart()
    host.advance(86400)
    assert run.show()["result"][1] == "sleep"
    host.call("SUBMIT", "/agents/shop/noise", {"key": "last"})
    logged(host, "printed last")
    assert host.log.count("the case begins") == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@shop.on('BUYY', '/a')\ndef f(): ...", ["shop.py:3", "BUY"]),
        ("@shop.on('BUY', '/a')\ndef f(count: int): ...", ["shop.py:3", "dataclass"]),
        ("@shop.on('BUY', '/a')\ndef f() -> set: ...", ["shop.py:3", "no JSON Schema"]),
        ("@shop.on('BUY', '/a', durable=True)\ndef f(): ...", ["shop.py:3", "async def"]),
        ("@shop.on('BUY', '/a', scope='a:b')\ndef f(): ...", ["shop.py:3", "scope"]),
        ("@shop.on('BUY', '/{id}')\ndef f(): ...", ["shop.py:3", "{id}"]),
        ("\nimport nothing_here", ["shop.py:4", "nothing_here"]),
        ("def f(:", ["shop.py:3", "SyntaxError"]),
    ],
)
def test_a_faulty_module_is_named_with_its_line(tmp_path, source, words):
    (tmp_path / "handlers").mkdir()
    (tmp_path / "handlers/shop.py").write_text(
        f"from agtp_host import Kind\nshop = Kind('shop')\n{source}\n"
    )
    with pytest.raises(RuntimeError) as failed:
        TestHost(tmp_path)
    assert all(word in str(failed.value) for word in words)
    assert len(str(failed.value).splitlines()) == 1


def test_a_fake_agent_runs_a_function_that_takes_its_input():
    @dataclass
    class Gift:
        count: int

    @Kind("fund").on("SUBMIT", "/gifts", durable=True)
    async def give(gift: Gift, cx):
        cx.state.put("given", await cx.step("double", lambda: gift.count * 2))

    fund = FakeAgent()
    fund.run(give, {"count": 2}, durable=True)
    assert (fund.state, fund.steps) == ({"given": 4}, ["double"])
