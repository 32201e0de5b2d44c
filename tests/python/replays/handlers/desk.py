"""An agent of the OpenAI Agents SDK, whose tools share a context."""

from dataclasses import dataclass

from agtp_host import Kind
from agtp_host.openai_agents import run
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from agents import (
    Agent,
    Model,
    ModelResponse,
    RunContextWrapper,
    Usage,
    function_tool,
    set_tracing_disabled,
)

set_tracing_disabled(True)
desk = Kind("desk")


class Scripted(Model):
    """Calls `log_in`, then `refund`, and then repeats what that said."""

    async def get_response(self, system_instructions, input, *args, **kwargs):
        said = [item["output"] for item in input if item.get("type") == "function_call_output"]
        if len(said) < 2:
            name = ["log_in", "refund"][len(said)]
            item = ResponseFunctionToolCall(
                type="function_call", call_id=name, name=name, arguments="{}"
            )
        else:
            text = ResponseOutputText(type="output_text", text=said[-1], annotations=[])
            item = ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=[text]
            )
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@dataclass
class Account:
    number: int


@dataclass
class Visit:
    account: Account | None = None


@function_tool
def log_in(visit: RunContextWrapper[Visit]) -> str:
    visit.context.account = Account(7)
    return "ok"


@function_tool(needs_approval=True)
def refund(visit: RunContextWrapper[Visit]) -> str:
    return f"refunded to {visit.context.account.number}"


@desk.on("REPLY", "/refunds", durable=True)
async def reply(cx):
    agent = Agent("desk", model=Scripted(), tools=[log_in, refund])
    return (await run(agent, "refund me", context=Visit())).final_output
