"""LangGraph graphs whose state is more than their input."""

import operator
from typing import Annotated, TypedDict

from agtp_host import Kind
from agtp_host.langgraph import run
from langchain_core.messages import RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

graphs = Kind("graphs")


class Question(TypedDict):
    text: str


class Seen(Question):
    seen: Annotated[list, operator.add]


def note(state: Seen):
    return {"seen": [state["text"]]}


def answer(state):
    return {"messages": [{"role": "assistant", "content": "hello"}]}


def trim(state):
    return {"messages": [RemoveMessage(id=state["messages"][-1].id)]}


def ask(state):
    interrupt("go on?")


noting = StateGraph(Seen, input_schema=Question).add_node(note).add_edge(START, "note").compile()
trimming = StateGraph(MessagesState).add_sequence([answer, trim, ask]).add_edge(START, "answer")


@graphs.on("REPLY", "/threads", durable=True)
async def in_thread(input: Question, cx):
    return (await run(noting, input, {"configurable": {"thread_id": "1"}}))["seen"]


@graphs.on("REPLY", "/trims", durable=True)
async def trimmed(cx):
    state = await run(trimming.compile(), {"messages": ["first"]})
    return [message.content for message in state["messages"]]
