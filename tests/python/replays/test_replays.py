"""What a framework keeps outside its steps is the same after a restart."""

import pytest


def test_a_thread_keeps_what_is_not_in_the_graphs_input(host):
    for text in "abc":
        seen = host.call("REPLY", "/agents/graphs/threads", {"text": text}).body
    assert seen == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("path", "answer"),
    [("/agents/graphs/trims", ["first"]), ("/agents/desk/refunds", "refunded to 7")],
)
def test_message_ids_and_a_tools_context_outlast_a_restart(host, path, answer):
    run = host.start("REPLY", path)
    assert run.settled()["status"] == "waiting_for_approval"
    host.restart()
    run.approve()
    assert run.result() == answer
