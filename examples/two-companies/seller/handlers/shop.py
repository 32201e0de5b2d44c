"""A shop. No endpoint gives a price by name, so a buyer negotiates one."""

from dataclasses import dataclass

from agtp_host import Context, Kind

shop = Kind("shop")


@dataclass
class Wish:
    name: str


@dataclass
class Item:
    sku: str


@dataclass
class Offer:
    sku: str
    usd: int


@dataclass
class Order:
    sku: str
    principal_id: str


@shop.reading("FIND", "/goods")
def find(wish: Wish, cx: Context) -> Item:
    """Finds a tea by its name."""
    return Item(sku=f"tea-{wish.name}")


@shop.reading("QUOTE", "/prices")
def quote(item: Item, cx: Context) -> Offer:
    """Gives the price of a tea."""
    return Offer(sku=item.sku, usd=12)


@shop.on("PURCHASE", "/goods", scopes=["payments:purchase"])
def sell(order: Order, cx: Context) -> dict[str, int]:
    """Sells a tea."""
    number = cx.state.get("orders", 0) + 1
    cx.state.put("orders", number)
    return {"order": number}
