"""The client against a real host. `tests/blackbox/clients.rs` has it against one that lies."""

import asyncio
import subprocess

import pytest
from agtp_host.client import AsyncClient, Client, NotFound, Refused, Unauthenticated

CASES = "/agents/shop/cases"
ORDERS, ORDER = "/agents/shop/orders", {"lines": [{"item": "tea"}]}


def test_a_call_is_proven_and_a_key_makes_it_happen_once(host):
    ada = host.agent("ada", scope=["shop:buy"])
    first, again = (ada.call("BUY", ORDERS, ORDER, idempotency_key="k") for _ in range(2))
    assert first.receipt.record["caller_proof"] == "signature"
    assert (again.body, host.state("shop")) == (first.body, {"orders": 1})
    # Only a connection's first response lists the host's methods.
    assert ["supported-methods" in reply.headers for reply in (first, again)] == [True, False]
    with pytest.raises(Unauthenticated) as refused:
        Client.from_dir(host.dir, "anonymous").call("BUY", ORDERS, ORDER)
    assert refused.value.receipt.record["status"] == 401
    with pytest.raises(NotFound):
        ada.call("BUY", "/agents/{agent}/orders", {"agent": "no/body ?", **ORDER})


def test_a_run_is_streamed_followed_signalled_approved_and_cancelled(host):
    stream = host.client().stream("SUBMIT", CASES, {"key": "plain"})
    assert ([chunk.value for chunk in stream], stream.reply.body[1]) == (["one", "last"], "plain")

    run = host.start("SUBMIT", CASES, {"key": "signal"})
    run.settled()
    chunks = iter(run.follow())
    assert next(chunks) == (1, "one")
    host.restart()
    run.signal("go", "two")
    assert [chunk.value for chunk in chunks] == ["two", "last"]
    assert ([chunk.value for chunk in run.follow(2)], run.result()[1]) == (["last"], "signal")

    approved, cancelled = (host.start("SUBMIT", CASES, {"key": "approval"}) for _ in range(2))
    approved.approve()
    assert approved.result()[1] == "approval"
    cancelled.settled()
    cancelled.cancel()
    with pytest.raises(Refused, match="run-cancelled"):
        cancelled.result()
    assert cancelled.show()["steps"][-1]["name"] == "tidy"


def test_a_recipient_decides_a_run_that_it_may_not_read(host):
    finance, other = host.agent("finance"), host.agent("other")
    first, second = (host.start("SUBMIT", CASES, {"key": "finance"}) for _ in range(2))
    first.settled(), second.settled()
    with pytest.raises(ValueError, match="not waiting for this agent"):
        other.run(second.id).approve()
    finance.run(second.id).approve()
    assert (second.result()[1], first.show()["status"]) == ("finance", "waiting_for_approval")


def test_the_async_client_makes_calls_side_by_side(host):
    async def buy_many():
        async with AsyncClient.from_dir(host.dir) as client:
            replies = await asyncio.gather(*(client.call("BUY", ORDERS, ORDER) for _ in range(20)))
            chunks = [chunk.value async for chunk in client.stream("SUBMIT", CASES, {"key": ""})]
        return sorted(reply.receipt.record["sequence"] for reply in replies), chunks

    assert asyncio.run(buy_many()) == (list(range(1, 21)), ["one", "last"])


def test_it_follows_a_rotation_of_the_signing_key_and_can_learn_the_key(host):
    host.call("BUY", ORDERS, ORDER)
    learner = Client.from_dir(host.dir, signing_keys=[])
    learner.call("BUY", ORDERS, ORDER)
    subprocess.run([host._program, "key", "rotate", host.dir], check=True)
    host.call("BUY", ORDERS, ORDER)
    learner.call("BUY", ORDERS, ORDER)
    assert host.state("shop") == {"orders": 4}
