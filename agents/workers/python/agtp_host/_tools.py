"""Other agents' endpoints, as tools for a model."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._errors import CallError

if TYPE_CHECKING:
    from ._context import Calls


@dataclass(frozen=True)
class Tool:
    """An endpoint that the turn's caller may call.

    `await tool(arguments)` calls it on their behalf.
    """

    #: `AGENT__ACTION`, which any model accepts as a name.
    name: str
    description: str
    input_schema: dict[str, Any]
    method: str
    path: str
    #: `informational`, `reversible` or `irreversible`.
    impact: str
    _calls: "Calls" = field(repr=False, compare=False)

    async def __call__(self, arguments: dict[str, Any]) -> Any:
        """A refusal is returned as `{"error": …}`, so that the model can try something else."""
        try:
            return await self._calls.acall(self.method, self.path, arguments)
        except CallError as error:
            return {"error": str(error)}


async def find_tools(calls: "Calls", agents: tuple[str, ...]) -> list[Tool]:
    tools = []
    for agent in agents:
        asked = {"agent": agent, "callable": True}
        for tool in await calls.acall("DISCOVER", "/agents/{agent}/tools", asked):
            about = (tool[key] for key in ("name", "description", "input_schema", "method", "path"))
            name, description, schema, method, path = about
            tools.append(
                Tool(name, description, schema, method, path, tool["semantic"]["impact"], calls)
            )
    return tools
