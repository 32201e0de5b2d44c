"""The client for `async` code."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import Forbidden, Interrupted, Unreachable, refusal
from ._reply import Chunk, Reply
from ._transport import CallOptions, Transport, settings_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: A follower goes on after the host has been away for up to this long, as for a restart.
OUTAGE_SECONDS_MAX = 60
AT_REST = ("completed", "failed", "cancelled", "blocked")


class AsyncStream:
    """Chunks as they come.

    Once they have ended, `reply` has the answer, whose receipt covers them.
    """

    reply: Reply

    def __init__(self, messages: AsyncGenerator[Chunk | Reply, None]) -> None:
        self._messages = messages

    async def __aiter__(self) -> AsyncGenerator[Chunk, None]:
        async with aclosing(self._messages) as messages:
            async for message in messages:
                if isinstance(message, Reply):
                    self.reply = message
                else:
                    yield message

    async def finish(self) -> Reply:
        """Passes over any chunks that are left, and returns the reply."""
        async for _ in self:
            pass
        return self.reply


class AsyncClient:
    """Calls one host as one caller. Share it: calls may run side by side."""

    def __init__(
        self,
        address: str | Callable[[], str],
        *,
        agent_id: str | None = None,
        key: str | None = None,
        scope: Sequence[str] = (),
        ca: str | None = None,
        certificate: str | None = None,
        signing_keys: Sequence[str] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`key` is the agent's private key, and `scope` what it claims. Keys are PEM texts.

        It trusts the host's own `certificate`, or else the authority `ca`, or else the system's.
        With no `signing_keys`, those that check receipts are taken from the host's manifest.
        """
        self._transport = Transport(
            address,
            agent_id=agent_id,
            key=key,
            scope=scope,
            ca=ca,
            certificate=certificate,
            signing_keys=signing_keys,
            clock=clock,
        )

    @classmethod
    def from_dir(cls, folder: str | Path, agent: str = "operator", **changes: Any) -> "AsyncClient":
        """Finds and trusts a deployment's host, and calls as one of its agents."""
        return cls(**settings_of(folder, agent) | changes)

    async def call(
        self, method: str, path: str, input: Any = None, **options: "Unpack[CallOptions]"
    ) -> Reply:
        """Raises Refused unless it succeeds.

        A `{name}` segment of the path is filled from the input.
        """
        return await AsyncStream(self._transport.messages(method, path, input, options)).finish()

    def stream(
        self, method: str, path: str, input: Any = None, **options: "Unpack[CallOptions]"
    ) -> AsyncStream:
        """Like `call`, with the handler's chunks.

        It follows a run that the call begins to its end.
        """

        async def messages() -> AsyncGenerator[Chunk | Reply, None]:
            last = 0
            async with aclosing(
                self._transport.messages(method, path, input, options, True)
            ) as first:
                async for message in first:
                    if isinstance(message, Chunk):
                        last = message.number
                        yield message
            if isinstance(message, Reply) and message.run_id is None:
                yield message
            elif isinstance(message, Reply):
                async with aclosing(
                    self.run(str(message.run_id))._follow(last, as_outcome=True)
                ) as rest:
                    async for message in rest:
                        yield message

        return AsyncStream(messages())

    async def start(
        self, method: str, path: str, input: Any = None, **options: "Unpack[CallOptions]"
    ) -> "AsyncRun":
        """Begins a run, and returns as soon as the host has stored it."""
        options["headers"] = {**options.get("headers", {}), "prefer": "respond-async"}
        reply = await self.call(method, path, input, **options)
        # A repeat of a request whose run has ended is answered with that run's outcome.
        run_id = reply.run_id or reply.receipt.record.get("run_id")
        if run_id is None:
            raise ValueError(f"{method} {path} has answered, and began no run; use call for it")
        return self.run(run_id)

    def run(self, run_id: str) -> "AsyncRun":
        return AsyncRun(self, run_id)

    async def close(self) -> None:
        self._transport.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncRun:
    """One run of a durable handler or a recipe."""

    def __init__(self, client: AsyncClient, run_id: str) -> None:
        self.id = run_id
        self._client = client
        self._about = {"target": "run", "run_id": run_id}

    async def show(self) -> dict[str, Any]:
        """As it stands now: its `status`, its `steps`, and any `waiting_for`, `result` or
        `failure`.
        """
        return dict((await self._client.call("INSPECT", "/", {**self._about, "steps": True})).body)

    async def settled(self) -> dict[str, Any]:
        """The same, once it is no longer queued or running."""
        while (run := await self.show())["status"] in ("queued", "running"):
            await self._client.call(
                "INSPECT", "/", {**self._about, "wait": True, "status": "running"}
            )
        return run

    async def result(self) -> Any:
        """Waits for its end. Raises Refused if it has failed, was cancelled or is blocked."""
        return (await AsyncStream(self._follow(2**32 - 1, as_outcome=True)).finish()).body

    def follow(self, after: int = 0) -> AsyncStream:
        """Its chunks after that number, until it has ended or is blocked. It outlasts a restart."""
        return AsyncStream(self._follow(after, as_outcome=False))

    async def signal(self, name: str, content: Any = None) -> None:
        await self._client.call(
            "NOTIFY", "/", {"run_id": self.id, "signal": name, "content": content}
        )

    async def cancel(self) -> None:
        await self._client.call("REVOKE", "/", self._about)

    async def resume(self) -> None:
        """For a blocked run. Only an operator may."""
        await self._client.call("REINSTATE", "/", self._about)

    async def approve(self, reason: str | None = None) -> None:
        """Accepts the approval that it waits for. The client must be its recipient."""
        await self._decide("accepted", reason)

    async def reject(self, reason: str | None = None) -> None:
        await self._decide("rejected", reason)

    async def _decide(self, status: str, reason: str | None) -> None:
        decision = {"target_id": await self._escalation_id(), "status": status}
        await self._client.call(
            "CONFIRM", "/", {**decision, **({"reason": reason} if reason else {})}
        )

    async def _escalation_id(self) -> str:
        try:
            run = await self.settled()
        except Forbidden:
            return await self._find_among_own_escalations()
        if run["status"] != "waiting_for_approval":
            raise ValueError(f"the run is {run['status']}, and waits for no approval")
        return str(run["waiting_for"][0]["escalation_id"])

    async def _find_among_own_escalations(self) -> str:
        """For a recipient, who sees its escalation but may not read the run."""
        headers: dict[str, str] = {}
        while True:
            page = await self._client.call("QUERY", "/escalations", headers=headers)
            for escalation in page.body["escalations"]:
                if escalation.get("run_id") == self.id:
                    return str(escalation["escalation_id"])
            if "continuation-token" not in page.headers:
                raise ValueError("the run is not waiting for this agent's approval")
            headers = {"continuation-token": page.headers["continuation-token"]}

    async def _follow(self, after: int, as_outcome: bool) -> AsyncGenerator[Chunk | Reply, None]:
        last_reached = None
        while True:
            asked = self._client._transport.messages(
                "INSPECT", "/", {**self._about, "after": after}, {}, True
            )
            try:
                async with aclosing(asked) as messages:
                    async for message in messages:
                        if isinstance(message, Chunk):
                            after = message.number
                            yield message
                        elif message.body["status"] in AT_REST:
                            yield _outcome(message) if as_outcome else message
                            return
                last_reached = time.monotonic()
            except Interrupted:
                last_reached = time.monotonic()
            except Unreachable:
                if last_reached is None or time.monotonic() - last_reached > OUTAGE_SECONDS_MAX:
                    raise
            await asyncio.sleep(0.25)


def _outcome(shown: Reply) -> Reply:
    """What the request would have got, had it waited.

    Its receipt is that of the look at the run.
    """
    run = shown.body
    if run["status"] == "completed":
        return Reply(200, run.get("result"), shown.headers, shown.receipt)
    blocked = {"status": 409, "reason": "run-blocked", "explanation": run.get("blocked_reason")}
    failure = run.get("failure", blocked)
    raise refusal(failure["status"], failure, shown.receipt)
