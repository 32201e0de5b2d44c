from dataclasses import dataclass

from agtp_host import Context, Kind
from agtp_host.openai_agents import hosted_tools, run
from openai.types.shared import Reasoning

from agents import Agent, ModelSettings, function_tool, set_default_openai_api, set_tracing_disabled

set_default_openai_api("chat_completions")  # The one that every model server has.
set_tracing_disabled(True)  # Otherwise the SDK sends each replay's trace to OpenAI.
support = Kind("support")
settings = ModelSettings(reasoning=Reasoning(effort="none"))


@function_tool(needs_approval=True)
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
    agent = Agent(
        name="support",
        model="gpt-6-luna",
        model_settings=settings,
        tools=[refund, *await hosted_tools("notes")],
    )
    return str((await run(agent, question.text, stream=True)).final_output)
