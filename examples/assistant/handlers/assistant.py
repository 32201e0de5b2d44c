"""An assistant as a durable loop. Each model call is a step, and tools run as its caller."""

import json
import re
from typing import Any

from agtp_host import CallError, Context, Refusal, Rejected

from .chat import Json, ask_model

STEPS_MAX = 8


async def reply(cx: Context) -> Json:
    tools = await find_tools(cx)
    messages: list[Json] = [{"role": "user", "content": cx.input["text"]}]
    for _ in range(STEPS_MAX):
        message = await cx.step("ask the model", ask_model, cx, messages, tools)
        if "tool_calls" not in message:
            return {"text": message["content"]}
        messages.append(message)
        for call in message["tool_calls"]:
            result = json.dumps(await use_tool(cx, tools, call["function"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise Refusal("too_many_steps", f"the model was still calling tools after {STEPS_MAX} steps")


async def find_tools(cx: Context) -> dict[str, Json]:
    """The endpoints that the caller's scope allows. The host checks each call again."""
    tools: dict[str, Json] = {}
    for agent in cx.settings.get("tools", []):
        described = await cx.on_behalf.acall("DESCRIBE", "/agents/{a}", {"a": agent})
        for endpoint in described["endpoints"]:
            if all(cx.caller.has_scope(scope) for scope in endpoint["required_scopes"]):
                words = re.findall("[A-Za-z0-9]+", endpoint["path"].removeprefix("/agents/"))
                name = "_".join([endpoint["method"].lower(), *words])[:60]
                tools[name if name not in tools else f"{name}_{len(tools)}"] = endpoint
    return tools


async def use_tool(cx: Context, tools: dict[str, Json], function: Json) -> Any:
    """A failure goes back to the model, which may try something else."""
    try:
        endpoint, arguments = tools[function["name"]], json.loads(function["arguments"] or "{}")
    except (KeyError, ValueError):
        return {"error": "there is no such tool, or its arguments are not JSON"}
    try:
        if endpoint["impact"] == "irreversible":
            case = {"tool": function["name"], "arguments": arguments}
            await cx.approval("scope_limit", case, recipient=cx.settings["approver"], deadline="4h")
        return await cx.on_behalf.acall(endpoint["method"], endpoint["path"], arguments)
    except Rejected as no:
        return {"error": f"a person did not approve it: {no.reason}"}
    except CallError as error:
        return {"error": str(error)}
