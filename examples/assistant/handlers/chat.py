"""One streamed request to an OpenAI-compatible chat endpoint."""

import json
import os
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any

from agtp_host import Context, Refusal

Json = dict[str, Any]

READ_SECONDS_MAX = 120
# Any other finish_reason, such as "length" or "error", means that the answer was cut short.
WHOLE_ENDINGS = {"stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence"}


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
    calls: list[Json] = []
    for delta in deltas(cx, request):
        if delta.get("content"):
            text += delta["content"]
            cx.stream({"text": delta["content"]})
        for part in delta.get("tool_calls") or []:
            add_to_calls(calls, part)
    message: Json = {"role": "assistant", "content": text}
    return {**message, "tool_calls": to_tool_calls(calls)} if calls else message


def add_to_calls(calls: list[Json], part: Json) -> None:
    """Some servers give every call the same index, or none, so the id and the name count too."""
    function = part.get("function") or {}
    index, call_id, name = part.get("index"), part.get("id"), function.get("name") or ""
    arguments = function.get("arguments") or ""
    fitting = [
        call
        for call in calls
        if index in (None, call["index"]) and (not call_id or call["id"] in (None, call_id))
    ]
    call = fitting[-1] if fitting else None
    # A part that only repeats its call's id and name begins nothing.
    begins = name and (arguments or not call_id)
    if call is None or (begins and is_json(call["arguments"])):
        call = {"index": index, "id": None, "name": "", "arguments": ""}
        calls.append(call)
    call["id"] = call_id or call["id"]
    call["name"] += "" if name == call["name"] else name
    call["arguments"] += arguments


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def to_tool_calls(calls: list[Json]) -> list[Json]:
    """Each needs an id of its own, by which the model matches it with its result."""
    ids = [call["id"] for call in calls]
    return [
        {
            "id": call["id"] if call["id"] and ids.count(call["id"]) == 1 else f"tool_{number}",
            "type": "function",
            "function": {"name": call["name"], "arguments": call["arguments"]},
        }
        for number, call in enumerate(calls)
    ]


def deltas(cx: Context, body: Json) -> Iterator[Json]:
    url = cx.settings["base_url"].rstrip("/") + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    if key := os.environ.get(cx.settings.get("api_key_env", ""), "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urllib.request.urlopen(request, timeout=READ_SECONDS_MAX) as lines:
            yield from read_stream(lines)
    except (OSError, HTTPException, ValueError) as error:
        print(f"the model's endpoint failed: {error}")
        explanation = "the model gave no whole answer; try again later, or ask for less"
        raise Refusal("model_unavailable", explanation) from error


def read_stream(lines: Iterator[bytes]) -> Iterator[Json]:
    """The status was 200 before the model began, so a failure shows only in the stream."""
    has_finished = False
    for line in lines:
        field, _, value = (part.strip() for part in line.partition(b":"))
        if field == b"data" and value == b"[DONE]":
            return
        event = json.loads(value) if field == b"data" and value else {}
        is_error_line = field == b"error" or (field == b"event" and value == b"error")
        if is_error_line or event.get("error") or event.get("object") == "error":
            raise ValueError(f"it sent {line[:200]!r}")
        for choice in event.get("choices") or []:
            if reason := choice.get("finish_reason"):
                if reason not in WHOLE_ENDINGS:
                    raise ValueError(f"its finish_reason is {reason!r}")
                has_finished = True
            yield choice.get("delta") or {}
    if not has_finished:
        raise ValueError("its stream ended early")
