"""Kinds that the tests beside this folder call."""

import asyncio
import enum
import logging
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, TypedDict

from agtp_host import Cancelled, Kind, Refusal
from pydantic import BaseModel, Field, field_validator

shop = Kind("shop")


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Line:
    item: Annotated[str, "What to buy."]
    size: Size = Size.SMALL


@dataclass
class Order:
    lines: list[Line]
    due: datetime | None = None
    notes: dict[str, int] = field(default_factory=dict)


class Receipt(TypedDict):
    sizes: list[Size]
    year: int | None


class Giver(BaseModel):
    name: str = ""


class Coupon(BaseModel):
    giver: Giver = Field(default=Giver(), exclude=True)
    code: str = Field(min_length=3)
    kind: Literal["gift", "sale"] = "sale"

    @field_validator("code")
    @classmethod
    def is_upper(cls, code):
        if not code.isupper():
            raise ValueError("write it in capitals")
        return code


@dataclass
class Key:
    key: str


@shop.on("BUY", "/orders", scopes=["shop:buy"], errors=["empty"], impact="reversible")
def buy(order: Order, cx) -> Receipt:
    """Takes an order.

    This part is for the reader of the code.
    """
    cx.state.put("orders", cx.state.get("orders", 0) + 1)
    if not order.lines:
        raise Refusal("empty")
    return {"sizes": [line.size for line in order.lines], "year": order.due and order.due.year}


@shop.on("SUBMIT", "/coupons", semantic={"confidence": 0.5})
async def redeem(coupon: Coupon) -> Coupon:
    return coupon


@shop.reading("FETCH", "/keys/{key}")
def read_key(input: Key, cx) -> int | None:
    return cx.state.get(input.key)


@shop.reading("QUERY", "/selves")
def who(cx) -> list:
    return [cx.agent_name, cx.agent_id, cx.settings]


@shop.reading("QUERY", "/wrong")
def wrong() -> int:
    return "seven"


@shop.on("SUBMIT", "/noise")
def noise(input: Key) -> None:
    print(f"printed {input.key}")
    logging.warning("logged")
    print("on stderr", file=sys.stderr)
    if input.key == "slow":
        time.sleep(2.5)
    if input.key == "fail":
        helper()


def helper():
    raise ValueError("no ink")


@shop.on("SCHEDULE", "/ticks")
def tick_later(cx) -> None:
    cx.remind("tick", "BUY", "/orders", {"lines": [{"item": "tea"}]}, after=3600)


@shop.on("SUBMIT", "/cases", durable=True, errors=["declined"])
async def case(input: Key, cx) -> list:
    print("the case begins")
    await cx.astream("one")
    first = await cx.step("draw", time.time)
    try:
        if input.key == "sleep":
            await asyncio.sleep(86400)
        elif input.key == "signal":
            await cx.astream(await cx.signal("go"))
        elif input.key == "approval":
            await cx.approval("scope_limit", "a refund")
        elif input.key == "finance":
            await cx.approval("scope_limit", "a refund", recipient="finance")
    except Cancelled:
        await cx.step("tidy", print, "tidied")
        raise
    await cx.astream("last")
    return [first, input.key]
