"""Makes a pydantic-ai agent durable. Each model request and each tool call becomes a step.

    agent = Agent("openai:gpt-6-luna", name="support", capabilities=[Durability()])

Call `agent.run` from a durable handler. Anywhere else the agent runs as it did before.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    RunContext,
    Tool,
    ToolDenied,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationBackend,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
)
from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.tools import AgentDepsT

from . import _tools
from ._context import current_context, current_run
from ._errors import Cancelled
from ._frameworks import approve_tool_call, require_context

StepOptions = dict[str, Any]


class Durability(BaseDurabilityCapability[AgentDepsT]):
    """The capability to give an agent, last in its list. The agent needs a `name`."""

    engine_spec = DurabilityEngineSpec(
        engine_name="agtp-host",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=JSON_CODEC,
        cancellation_error_types=(Cancelled,),
        steps_identified_by_start_order=True,
    )

    def __init__(
        self,
        *,
        model_steps: StepOptions | None = None,
        tool_steps: StepOptions | None = None,
        **options: Any,
    ) -> None:
        """`model_steps` and `tool_steps` are options of `cx.step`, such as `{"retries": 2}`."""
        super().__init__(**options)
        self._step_options = RoleBasedOperationConfig[StepOptions](
            model=model_steps or {}, tool=tool_steps or {}, event={}, capability={}
        )

    @property
    def in_durable_context(self) -> bool:
        return current_run() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[StepOptions]:
        return _Steps(
            agent_name=self.name, default_model_id=self.default_model_id, config=self._step_options
        )

    async def durable_sleep(self, seconds: float) -> None:
        cx = current_run()
        await (cx.sleep(seconds) if cx else asyncio.sleep(seconds))


class _Steps(JournalCallableOperationBackend[StepOptions]):
    async def execute(
        self, *, name: str, body: Callable[[], Awaitable[object]], config: StepOptions, **_: Any
    ) -> object:
        cx = current_run()
        return await (cx.step(name, body, **config) if cx else body())


def approvals(**options: Any) -> HandleDeferredToolCalls[Any]:
    """A capability by which a tool with `requires_approval` waits.

    `options` are `cx.approval`'s.
    """

    async def decide(_: RunContext[Any], requests: DeferredToolRequests) -> DeferredToolResults:
        results = DeferredToolResults()
        for call in requests.approvals:
            refusal = await approve_tool_call(call.tool_name, call.args_as_dict(), options)
            results.approvals[call.tool_call_id] = ToolDenied(refusal) if refusal else True
        return results

    return HandleDeferredToolCalls(handler=decide)


async def hosted_tools(*agents: str) -> FunctionToolset[Any]:
    """These agents' endpoints, under the caller's scope, for `agent.run(toolsets=[…])`."""

    def convert(tool: _tools.Tool) -> Tool[Any]:
        async def call(**arguments: Any) -> Any:
            return await tool(arguments)

        # It needs no step, since the host makes each call take effect once.
        converted: Tool[Any] = Tool.from_schema(
            call, tool.name, tool.description, tool.input_schema, durable=False
        )
        return converted

    return FunctionToolset(
        [convert(tool) for tool in await require_context().tools(*agents)], id="hosted"
    )


async def stream_text(_: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
    """An `event_stream_handler` that streams the model's text to the caller."""
    cx = current_context()
    async for event in events:
        if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
            text = event.part.content
        elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
            text = event.delta.content_delta
        else:
            continue
        if cx and text:
            await cx.astream(text)
