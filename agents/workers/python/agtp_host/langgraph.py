"""Makes a LangGraph graph durable. Each node, and each call of a `ToolNode`, becomes a step.

    state = await run(graph, {"messages": [question.text]})

Call `run` from a durable handler, in place of `graph.ainvoke`.
"""

import base64
import copy
import dataclasses
import itertools
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import START
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph.message import add_messages
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command

from . import _tools
from ._errors import Rejected
from ._frameworks import require_context, require_run

Graph = Pregel[Any, Any, Any, Any]
Answer = Callable[[Any], Awaitable[Any]]

#: Where `interrupt` looks for the answers that it has had.
SCRATCHPAD = "__pregel_scratchpad"
#: In a hosted tool's metadata. It needs no step, since the host makes each call take effect once.
HOSTED = "agtp_hosted"

_serializer = JsonPlusSerializer()


async def run(
    graph: Graph,
    input: Any,
    config: RunnableConfig | None = None,
    *,
    stream: bool = False,
    on_interrupt: Answer | None = None,
    steps: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Like `graph.ainvoke`. With a `thread_id`, the thread is kept in the agent's state.

    `on_interrupt` gives the answer to an `interrupt(value)`. By default an operator is asked, and
    the answer is whether they approved. With `stream`, the model's text goes to the caller as it
    comes. `steps` are options of `cx.step`.
    """
    cx = require_run()
    config = merge_configs(config, {"callbacks": [_TextStreamer()]} if stream else None)
    wrapper = _Wrapper(on_interrupt or ask_for_approval, steps or {})
    stepped = wrapper.graph(graph)
    input = wrapper.with_messages(input)
    _give_ids(input, cx.uuid)
    thread = config.get("configurable", {}).get("thread_id")
    if thread is None:
        return await stepped.ainvoke(input, config, **options)
    # Any other checkpointer would show a replay what the first pass had already added.
    saver = stepped.checkpointer = InMemorySaver()
    key = f"langgraph/{thread}"
    if stored := cx.state.get(key):
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = _load(stored)
        versions = checkpoint["channel_versions"]
        versions |= dict.fromkeys(checkpoint["channel_values"], saver.get_next_version(None, None))
        place: RunnableConfig = {"configurable": {"thread_id": str(thread), "checkpoint_ns": ""}}
        saver.put(place, checkpoint, {"source": "loop", "step": 0, "parents": {}}, versions)
    result = await stepped.ainvoke(input, config, durability="exit", **options)
    cx.state.put(key, _dump((await stepped.aget_state(config)).values))
    saver.delete_thread(thread)
    return result


async def ask_for_approval(value: Any, **options: Any) -> bool:
    """Whether a person approves. `options` are those of `cx.approval`."""
    try:
        await require_run().approval("scope_limit", value, **options)
    except Rejected:
        return False
    return True


async def hosted_tools(*agents: str) -> list[BaseTool]:
    """These agents' endpoints, under the caller's scope, for a `ToolNode` or `create_agent`."""

    def convert(tool: _tools.Tool) -> BaseTool:
        async def call(**arguments: Any) -> Any:
            return await tool(arguments)

        return StructuredTool(
            name=tool.name,
            description=tool.description,
            args_schema=tool.input_schema,
            coroutine=call,
            metadata={HOSTED: True},
        )

    return [convert(tool) for tool in await require_context().tools(*agents)]


@dataclasses.dataclass
class _Wrapper:
    answer: Answer
    step_options: dict[str, Any]
    #: The keys of the state whose reducer is `add_messages`.
    message_keys: set[str] = dataclasses.field(default_factory=set)

    def with_messages(self, update: Any) -> Any:
        """Turns dicts and texts into messages, as `add_messages` would, so they can have ids."""
        if isinstance(update, Command):
            return dataclasses.replace(update, update=self.with_messages(update.update))
        if isinstance(update, list):
            return [self.with_messages(each) for each in update]
        if not isinstance(update, dict):
            return update
        given = {key: update[key] for key in self.message_keys if update.get(key)}
        return update | {
            key: convert_to_messages(value if isinstance(value, list) else [value])
            for key, value in given.items()
            if isinstance(value, list | dict | tuple | str)
        }

    def graph(self, graph: Graph) -> Graph:
        for key, channel in graph.channels.items():
            reducer = getattr(channel, "operator", None)
            reducer = getattr(reducer, "func", reducer)
            if getattr(reducer, "__module__", None) == add_messages.__module__:
                self.message_keys.add(key)
        nodes = {
            name: node if name == START else node.copy({"bound": self.node(name, node.bound)})
            for name, node in graph.nodes.items()
        }
        return cast(Graph, graph.copy({"nodes": nodes, "checkpointer": None}))

    def node(self, name: str, node: Runnable[Any, Any]) -> Runnable[Any, Any]:
        if isinstance(node, Pregel):
            return self.graph(node)
        if isinstance(node, ToolNode):
            return self.tool_node(node)

        async def stepped(state: Any, config: RunnableConfig) -> Any:
            return await self.step(f"node {name}", config, lambda own: node.ainvoke(state, own))

        return RunnableLambda(stepped, name=name)

    def tool_node(self, node: ToolNode) -> ToolNode:
        wrapped = node._awrap_tool_call
        if node._wrap_tool_call and not wrapped:
            raise ValueError(
                "a durable ToolNode is async; give it awrap_tool_call for its wrap_tool_call"
            )

        async def stepped(request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
            def call(config: RunnableConfig) -> Awaitable[Any]:
                own = dataclasses.replace(
                    request, runtime=dataclasses.replace(request.runtime, config=config)
                )
                return wrapped(own, execute) if wrapped else execute(own)

            if request.tool and (request.tool.metadata or {}).get(HOSTED):
                return await call(request.runtime.config)
            return await self.step(
                f"tool {request.tool_call['name']:.200}", request.runtime.config, call
            )

        def execute_tool(request: Any, input_type: Any, _: RunnableConfig) -> Awaitable[Any]:
            """With the step's own config, in which an `interrupt` finds its answer."""
            return node._execute_tool_async(request, input_type, request.runtime.config)

        own: Any = copy.copy(node)
        own._awrap_tool_call, own._execute_tool_async = stepped, execute_tool
        own.afunc = own._afunc
        return cast(ToolNode, own)

    async def step(
        self, name: str, config: RunnableConfig, work: Callable[[RunnableConfig], Awaitable[Any]]
    ) -> Any:
        """As in LangGraph itself, work that is interrupted starts again once it has its answer."""
        answers: list[Any] = []

        async def attempt() -> dict[str, Any]:
            scratchpad = config["configurable"][SCRATCHPAD]
            fresh = dataclasses.replace(
                scratchpad, resume=list(answers), interrupt_counter=itertools.count().__next__
            )
            own = merge_configs(config, {"configurable": {SCRATCHPAD: fresh}})
            # `interrupt` reads the config from here, and a node does not set it by itself.
            outer = var_child_runnable_config.set(own)
            try:
                output = await work(own)
            except GraphInterrupt as interrupted:
                return {"interrupt": _dump(interrupted.args[0][0].value)}
            except ParentCommand as handed_up:
                return {"for_parent": _dump(handed_up.args[0])}
            finally:
                var_child_runnable_config.reset(outer)
            output = self.with_messages(output)
            _give_ids(output, lambda: str(uuid.uuid4()))
            return {"output": _dump(output)}

        while "interrupt" in (
            stored := await require_run().step(name, attempt, **self.step_options)
        ):
            answers.append(await self.answer(_load(stored["interrupt"])))
        if "for_parent" in stored:
            raise ParentCommand(_load(stored["for_parent"]))
        return _load(stored["output"])


class _TextStreamer(AsyncCallbackHandler):
    """With these two `tap_` methods, a chat model streams even when it is only invoked."""

    async def on_llm_new_token(self, token: Any, **_: Any) -> None:
        if token and isinstance(token, str):
            await require_context().astream(token)

    def tap_output_aiter(self, _: Any, output: Any) -> Any:
        return output

    def tap_output_iter(self, _: Any, output: Any) -> Any:
        return output


def _give_ids(value: Any, new_id: Callable[[], str]) -> None:
    """LangGraph gives a message without an id a random one, which a replay would not repeat."""
    if isinstance(value, BaseMessage):
        value.id = value.id or new_id()
    elif isinstance(value, Command):
        _give_ids(value.update, new_id)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            _give_ids(each, new_id)


def _dump(value: Any) -> list[str]:
    kind, data = _serializer.dumps_typed(value)
    return [kind, base64.b64encode(data).decode()]


def _load(stored: list[str]) -> Any:
    return _serializer.loads_typed((stored[0], base64.b64decode(stored[1])))
