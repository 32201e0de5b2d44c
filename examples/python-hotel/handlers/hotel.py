"""A hotel that holds a room for a quarter of an hour, unless the hold is confirmed."""

from agtp_host import Context, Refusal

HOLD_SECONDS = 15 * 60


def reserve(cx: Context) -> dict[str, int]:
    taken = cx.state.get("taken", [])
    if len(taken) >= cx.settings.get("rooms", 10):
        raise Refusal("sold_out", "every room is taken")
    booking = cx.state.get("last_id", 0) + 1
    cx.state.put("last_id", booking)
    cx.state.put("taken", [*taken, booking])
    cx.remind(f"hold {booking}", "EXPIRE", "/rooms/{id}", {"id": booking}, after=HOLD_SECONDS)
    return {"id": booking, "price": int(cx.input["nights"]) * cx.settings.get("rate", 90)}


def confirm(cx: Context) -> None:
    if cx.input["id"] not in cx.state.get("taken", []):
        raise Refusal("not_held", "no room is held under that id; reserve one")
    cx.cancel_reminder(f"hold {cx.input['id']}")


def free(cx: Context) -> None:
    cx.state.put("taken", [each for each in cx.state.get("taken", []) if each != cx.input["id"]])
    cx.cancel_reminder(f"hold {cx.input['id']}")
