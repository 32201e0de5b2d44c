def begin(cx):
    cx.spend("tokens=3")
    cx.call("SUBMIT", "/trip", {})
    cx.remind("later", "QUERY", "/later", {}, after=0)
    return {"traceparent": cx.traceparent, "left": cx.budget_left()}


def later(cx):
    return {}
