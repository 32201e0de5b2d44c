"""Buys from a seller of whom it knows only the domain."""

from dataclasses import dataclass
from typing import Any

from agtp_host import Context, Kind

shopper = Kind("shopper")


def fields(**types: str) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "required": list(types), "properties": properties}


PRICE_BY_NAME = {
    "method": "QUOTE",
    "path": "/offers",
    "input_schema": fields(name="string"),
    "output_schema": fields(sku="string", usd="integer"),
    "semantic": {
        "intent": "Price a tea by its name.",
        "actor": "agent",
        "outcome": "The buyer has an offer.",
        "capability": "retrieval",
        "confidence": 1,
        "impact": "informational",
        "is_idempotent": True,
    },
}


@dataclass
class Errand:
    domain: str
    name: str


@shopper.on("SUBMIT", "/errands", durable=True)
async def buy(errand: Errand, cx: Context) -> Any:
    """Finds a shop, agrees on a price, and buys once finance has approved."""
    found = await cx.acall("DISCOVER", f"agtp://{errand.domain}/", {"criteria": "tea"})
    shop = f"agtp://{errand.domain}/agents/{found['results'][0]['name']}"
    await cx.acall("PROPOSE", shop, {"endpoint": PRICE_BY_NAME})
    offer = await cx.acall("QUOTE", f"{shop}/offers", {"name": errand.name})
    await cx.approval("scope_limit", offer, recipient="finance")
    return await cx.acall("PURCHASE", f"{shop}/goods", {"sku": offer["sku"], "principal_id": "pat"})
