from dataclasses import dataclass

from agtp_host import Context, Kind, Refusal

shop = Kind("shop")
TICKETS = 100


@dataclass
class Order:
    count: int


@shop.on("BUY", "/tickets", scopes=["shop:buy"], errors=["sold_out", "too_few"])
def buy(order: Order, cx: Context) -> int:
    """Buys tickets, and returns how many are left."""
    left: int = cx.state.get("left", TICKETS) - order.count
    if order.count < 1:
        raise Refusal("too_few")
    if left < 0:
        raise Refusal("sold_out")
    cx.state.put("left", left)
    return left
