"""A refund of 500 or more waits for finance. Every refund keeps its bodies for 30 days."""

from dataclasses import dataclass

from agtp_host import Context, Kind

shop = Kind("shop")
LARGE = {"required": ["amount"], "properties": {"amount": {"minimum": 500}}}


@dataclass
class Refund:
    order: str
    amount: int


@shop.on(
    "REFUND",
    "/orders",
    scopes=["payments:refund"],
    approval={"recipient": "finance", "when": LARGE},
    keep_bodies="30d",
)
def refund(asked: Refund, cx: Context) -> str:
    """Refunds an order."""
    cx.spend(f"usd={asked.amount}")
    return f"refunded {asked.order}"
