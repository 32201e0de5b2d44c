"""Makes an agent of the OpenAI Agents SDK durable. Each model call and tool call becomes a step.

    result = await run(agent, question.text)

Call `run` from a durable handler, in place of `Runner.run`.
"""

import dataclasses
import json
from collections.abc import AsyncIterator
from typing import Any, get_type_hints

from agents.tool_context import ToolContext
from agents.usage import deserialize_usage, serialize_usage
from openai.types.responses import Response
from pydantic import TypeAdapter

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    ModelResponse,
    RunConfig,
    Runner,
    RunResult,
    SessionABC,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    TResponseInputItem,
    Usage,
)

from . import _tools
from ._frameworks import approve_tool_call, require_context, require_run

Options = dict[str, Any]


async def run(
    agent: Agent[Any],
    input: str | list[TResponseInputItem],
    *,
    stream: bool = False,
    approval: Options | None = None,
    model_steps: Options | None = None,
    tool_steps: Options | None = None,
    run_config: RunConfig | None = None,
    **options: Any,
) -> RunResult:
    """Like `Runner.run`. A tool with `needs_approval` waits for a person, as `approval` says.

    With `stream`, the model's text goes to the caller as it comes. `model_steps` and `tool_steps`
    are options of `cx.step`.
    """
    require_run()
    config = run_config or RunConfig()
    wrapper = _Wrapper(config.model_provider, stream, model_steps or {}, tool_steps or {})
    config = dataclasses.replace(config, model=wrapper.model(config.model), model_provider=wrapper)
    agent = wrapper.agent(agent)
    result = await Runner.run(agent, input, run_config=config, **options)
    options.pop("context", None)
    while result.interruptions:
        state = result.to_state()
        for asked in result.interruptions:
            arguments = _parse(asked.arguments) or asked.arguments
            refusal = await approve_tool_call(asked.name or "", arguments, approval or {})
            state.reject(asked, rejection_message=refusal) if refusal else state.approve(asked)
        result = await Runner.run(agent, state, run_config=config, **options)
    return result


async def hosted_tools(*agents: str) -> list[FunctionTool]:
    """These agents' endpoints, under the caller's scope, for `agent.clone(tools=…)`."""
    return [
        FunctionTool(
            tool.name,
            tool.description,
            tool.input_schema,
            _HostedCall(tool),
            strict_json_schema=False,
        )
        for tool in await require_context().tools(*agents)
    ]


class StateSession(SessionABC):
    """A conversation's history, kept in its agent's state. Give it to `run` as `session`."""

    def __init__(self, session_id: str = "default") -> None:
        self.session_id = session_id
        self._key = f"openai-agents/{session_id}"

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        items: list[TResponseInputItem] = require_context().state.get(self._key, [])
        return items if limit is None else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        require_context().state.put(self._key, await self.get_items() + items)

    async def pop_item(self) -> TResponseInputItem | None:
        items = await self.get_items()
        require_context().state.put(self._key, items[:-1])
        return items[-1] if items else None

    async def clear_session(self) -> None:
        require_context().state.delete(self._key)


@dataclasses.dataclass
class _HostedCall:
    """It needs no step, since the host makes each call take effect once."""

    tool: _tools.Tool

    async def __call__(self, _: ToolContext[Any], arguments: str) -> str:
        if (parsed := _parse(arguments)) is None:
            return "The arguments are not JSON."
        return json.dumps(await self.tool(parsed))


@dataclasses.dataclass
class _Wrapper(ModelProvider):
    """Makes durable copies of agents, with their models, their tools and whom they hand off to."""

    provider: ModelProvider
    streams: bool
    model_steps: Options
    tool_steps: Options
    copies: dict[int, Agent[Any]] = dataclasses.field(default_factory=dict)

    def get_model(self, model_name: str | None) -> Model:
        return _SteppedModel(self.provider.get_model(model_name), self)

    def model(self, model: str | Model | None) -> str | Model | None:
        return _SteppedModel(model, self) if isinstance(model, Model) else model

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        if agent.mcp_servers:
            raise ValueError(
                f"{agent.name} has mcp_servers, whose calls would repeat in a replay; "
                "host each as an agent of the kind mcp, and use hosted_tools"
            )
        if id(agent) not in self.copies:
            tools = [
                self.tool(tool) if isinstance(tool, FunctionTool) else tool for tool in agent.tools
            ]
            copy = self.copies[id(agent)] = agent.clone(tools=tools, handoffs=[])
            copy.model = self.model(agent.model)
            copy.handoffs += [
                self.agent(to) if isinstance(to, Agent) else self.handoff(to)
                for to in agent.handoffs
            ]
        return self.copies[id(agent)]

    def handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            return self.agent(await handoff.on_invoke_handoff(context, arguments))

        return dataclasses.replace(handoff, on_invoke_handoff=invoke)

    def tool(self, tool: FunctionTool) -> FunctionTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            shared, is_replay = _SharedContext(context.context), True

            async def work() -> Options:
                nonlocal is_replay
                before = shared.snapshot()
                output = _storable(await tool.on_invoke_tool(context, arguments))
                is_replay = False
                return {"output": output, "context": shared.changes_since(before)}

            stored = await require_run().step(f"tool {tool.name}", work, **self.tool_steps)
            if is_replay:
                shared.apply(stored["context"])
            return stored["output"]

        is_hosted = isinstance(tool.on_invoke_tool, _HostedCall)
        return tool if is_hosted else dataclasses.replace(tool, on_invoke_tool=invoke)


class _SharedContext:
    """What a tool changes in the run's `context` is stored with its step, for a replay."""

    def __init__(self, context: Any) -> None:
        self._type = type(context)
        self._fields = context if isinstance(context, dict) else getattr(context, "__dict__", {})

    def snapshot(self) -> dict[str, str]:
        return {name: repr(value) for name, value in self._fields.items()}

    def changes_since(self, before: dict[str, str]) -> Options:
        changed = {
            name: self._adapter(name).dump_python(self._fields[name], mode="json")
            for name, shown in self.snapshot().items()
            if before.get(name) != shown
        }
        for name, plain in changed.items():
            if self._adapter(name).validate_python(plain) != self._fields[name]:
                raise TypeError(
                    f"a tool changed {name} in its context to what a replay cannot restore; "
                    "use plain values, or give the field its type in the context's class"
                )
        return {"set": changed, "removed": [name for name in before if name not in self._fields]}

    def apply(self, changes: Options) -> None:
        for name, plain in changes["set"].items():
            self._fields[name] = self._adapter(name).validate_python(plain)
        for name in changes["removed"]:
            self._fields.pop(name, None)

    def _adapter(self, name: str) -> TypeAdapter[Any]:
        return TypeAdapter(get_type_hints(self._type).get(name, Any))


@dataclasses.dataclass(eq=False)
class _SteppedModel(Model):
    model: Model
    wrapper: _Wrapper

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        stored = await require_run().step(
            "model", self._ask, args, kwargs, **self.wrapper.model_steps
        )
        # As the SDK reads a response: with no validation that a provider's quirks could fail.
        output = Response.construct(output=stored["output"]).output
        return ModelResponse(output, deserialize_usage(stored["usage"]), stored["id"])

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise TypeError("a durable agent does not use run_streamed; pass stream=True to run")

    async def _ask(self, args: tuple[Any, ...], kwargs: Options) -> Options:
        ask = self._ask_and_stream if self.wrapper.streams else self.model.get_response
        response = await ask(*args, **kwargs)
        output = [item.model_dump(mode="json", exclude_unset=True) for item in response.output]
        return {
            "output": output,
            "usage": serialize_usage(response.usage),
            "id": response.response_id,
        }

    async def _ask_and_stream(self, *args: Any, **kwargs: Any) -> ModelResponse:
        whole = None
        async for event in self.model.stream_response(*args, **kwargs):
            if event.type == "response.output_text.delta":
                await require_context().astream(event.delta)
            elif event.type == "response.completed":
                whole = event.response
        if whole is None:
            raise ConnectionError("the model's stream ended before its answer did")
        usage = (
            deserialize_usage({"requests": 1, **whole.usage.model_dump()})
            if whole.usage
            else Usage(requests=1)
        )
        return ModelResponse(whole.output, usage, whole.id)


def _parse(arguments: str | None) -> Any:
    """None if the model has not written JSON."""
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return None


def _storable(output: Any) -> Any:
    """The SDK shows the model any other object as its text, so that text is what is stored."""
    if isinstance(output, ToolOutputText | ToolOutputImage | ToolOutputFileContent):
        return output.model_dump(exclude_none=True)
    if (
        isinstance(output, list)
        and output
        and all(isinstance(_storable(each), dict) for each in output)
    ):
        return [_storable(each) for each in output]
    try:
        return output if json.loads(json.dumps(output, allow_nan=False)) == output else str(output)
    except (TypeError, ValueError):
        return str(output)
