"""An assistant that streams a model's answer, and lets it call agents as its caller."""

import json
import os
import re
import urllib.request
from collections.abc import Iterator
from typing import Any

from agtp_host import CallError, Context, Refusal

Json = dict[str, Any]

STEPS_MAX = 8
READ_SECONDS_MAX = 120


def reply(cx: Context) -> Json:
    tools = find_tools(cx)
    messages: list[Json] = [{"role": "user", "content": cx.input["text"]}]
    for _ in range(STEPS_MAX):
        message = ask_model(cx, messages, tools)
        if "tool_calls" not in message:
            return {"text": message["content"]}
        messages.append(message)
        for call in message["tool_calls"]:
            result = json.dumps(use_tool(cx, tools, call["function"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise Refusal("too_many_steps", f"the model was still calling tools after {STEPS_MAX} steps")


def find_tools(cx: Context) -> dict[str, Json]:
    """The endpoints that the caller's scope allows. The host checks each call again."""
    tools: dict[str, Json] = {}
    for agent in cx.settings.get("tools", []):
        for endpoint in cx.on_behalf.call("DESCRIBE", "/agents/{a}", {"a": agent})["endpoints"]:
            if all(cx.caller.has_scope(scope) for scope in endpoint["required_scopes"]):
                words = re.findall("[A-Za-z0-9]+", endpoint["path"].removeprefix("/agents/"))
                name = "_".join([endpoint["method"].lower(), *words])[:60]
                tools[name if name not in tools else f"{name}_{len(tools)}"] = endpoint
    return tools


def use_tool(cx: Context, tools: dict[str, Json], function: Json) -> Any:
    """A failure goes back to the model, which may try something else."""
    try:
        endpoint, arguments = tools[function["name"]], json.loads(function["arguments"] or "{}")
        return cx.on_behalf.call(endpoint["method"], endpoint["path"], arguments)
    except (KeyError, ValueError):
        return {"error": "there is no such tool, or its arguments are not JSON"}
    except CallError as error:
        return {"error": str(error)}


def ask_model(cx: Context, messages: list[Json], tools: dict[str, Json]) -> Json:
    """Streams the model's text to the caller, and returns its whole message."""
    offered = [
        {"name": name, "description": tool["description"], "parameters": tool["input_schema"]}
        for name, tool in tools.items()
    ]
    request: Json = {"model": cx.settings["model"], "messages": messages, "stream": True}
    if offered:
        request["tools"] = [{"type": "function", "function": function} for function in offered]
    text = ""
    calls: dict[int, Json] = {}
    for delta in deltas(cx, request):
        if delta.get("content"):
            text += delta["content"]
            cx.stream({"text": delta["content"]})
        for part in delta.get("tool_calls") or []:
            empty = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            call = calls.setdefault(part.get("index", len(calls)), empty)
            call["id"] = part.get("id") or call["id"]
            for field in ("name", "arguments"):
                call["function"][field] += (part.get("function") or {}).get(field) or ""
    message: Json = {"role": "assistant", "content": text}
    return {**message, "tool_calls": list(calls.values())} if calls else message


def deltas(cx: Context, body: Json) -> Iterator[Json]:
    url = cx.settings["base_url"].rstrip("/") + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    if key := os.environ.get(cx.settings.get("api_key_env", ""), "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    cx.settle()  # What the tools gave must be on disk before it leaves the host.
    has_finished = False
    try:
        with urllib.request.urlopen(request, timeout=READ_SECONDS_MAX) as events:
            for line in events:
                data = line.removeprefix(b"data:").strip() if line.startswith(b"data:") else b""
                if data == b"[DONE]":
                    return
                for choice in json.loads(data or b"{}").get("choices") or []:
                    has_finished |= bool(choice.get("finish_reason"))
                    yield choice.get("delta") or {}
    except OSError as error:
        print(f"the model's endpoint failed: {error}")
    if not has_finished:
        raise Refusal("model_unavailable", "the model gave no whole answer; try again later")
