from dataclasses import dataclass

from agtp_host import Context, Kind
from agtp_host.pydantic_ai import Durability, approvals, hosted_tools, stream_text
from pydantic_ai import Agent

support = Kind("support")
agent = Agent(
    "openai-chat:gpt-6-luna",
    name="support",
    model_settings={"thinking": False},
    capabilities=[approvals(), Durability(event_stream_handler=stream_text)],
)


@agent.tool_plain(requires_approval=True)
def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    print(f"refunding {amount} for {order}")
    return "refunded"


@dataclass
class Question:
    text: str


@support.on("REPLY", "/questions", durable=True)
async def answer(question: Question, cx: Context) -> str:
    """Answers a customer. It may use the notes, and refund an order if a person approves."""
    result = await agent.run(question.text, toolsets=[await hosted_tools("notes")])
    return result.output
