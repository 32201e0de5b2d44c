import pytest
from agtp_host.client import DeclaredError


def test_a_sale_survives_a_restart(host):
    assert host.call("BUY", "/agents/shop/tickets", {"count": 60}).body == 40
    host.restart()
    with pytest.raises(DeclaredError, match="sold_out"):
        host.call("BUY", "/agents/shop/tickets", {"count": 60})
    assert host.state("shop") == {"left": 40}
