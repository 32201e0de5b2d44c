from dataclasses import dataclass

from agtp_host import Context, Kind
from agtp_host.langgraph import hosted_tools, run
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt

support = Kind("support")
model = ChatOpenAI(model="gpt-6-luna", reasoning_effort="none", use_responses_api=False)


def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    if not interrupt({"action": "refund", "arguments": {"order": order, "amount": amount}}):
        return "A person did not approve this."
    print(f"refunding {amount} for {order}")
    return "refunded"


@dataclass
class Question:
    text: str


@support.on("REPLY", "/questions", durable=True)
async def answer(question: Question, cx: Context) -> str:
    """Answers a customer. It may use the notes, and refund an order if a person approves."""
    graph = create_agent(model, [refund, *await hosted_tools("notes")])
    state = await run(graph, {"messages": [question.text]}, stream=True)
    return str(state["messages"][-1].text)
