"""One token of a task: how it is obtained before a start, and kept valid while the task lives."""

import asyncio
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec.structs import replace

from corral.client.errors import StartError
from corral.client.task.credentials.wallet import Held, Wallet
from corral.fsm.records.identity import Identity, Vault

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_LONGEST_SLEEP_S = 30.0  # since the clock may be set, or the machine suspended


class Away(Exception):
    """The issuer cannot answer for now. The message is for an event, and holds no secret."""


class Denied(Exception):
    """The issuer has answered with a refusal. The message is for an event, and holds no secret."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Backoff:
    def __init__(self) -> None:
        self._pause_s = _FIRST_RETRY_S

    async def pause(self) -> None:
        await asyncio.sleep(self._pause_s * random.uniform(0.5, 1))
        self._pause_s = min(2 * self._pause_s, _LONGEST_RETRY_S)


async def sleep_until(unix_s: float) -> None:
    while (left_s := unix_s - time.time()) > 0:
        await asyncio.sleep(min(left_s, _LONGEST_SLEEP_S))


class Credential(ABC):
    """A subclass says how its token is issued, and how the task is given it."""

    block: Identity | Vault
    event_type: str
    title: str  # in an event
    path = ""  # of its file, if it has one

    def __init__(self, name: str, wallet: Wallet, emit: Callable[[str, str], None]) -> None:
        self._name, self._wallet, self._emit = name, wallet, emit
        self._refreshing = asyncio.Lock()
        self._refreshed = asyncio.Event()
        self._trouble = ""

    @property
    def held(self) -> Held | None:
        return self._wallet.tokens.get(self._name)

    @abstractmethod
    def variables(self, held: Held) -> dict[str, str]:
        """Returns the environment variables that give the task this token."""

    @abstractmethod
    async def issue(self) -> Held:
        """Returns the token renewed, or else a new one. Raises Away or Denied."""

    async def obtain(self) -> None:
        """Returns once the token is valid. Raises StartError if it is refused."""
        backoff = Backoff()
        while not (self.held and self.held.is_valid):
            try:
                await self._refresh()
            except Denied as error:
                message = f"There is no {self.title}: {error}"
                raise StartError(message, transient=True, event=self.event_type) from None
            except Away as error:
                self._note(f"Waiting for the {self.title}: {error}")
                await backoff.pause()

    async def keep(self, on_new: Callable[["Credential"], None]) -> None:
        """Renews the token whenever that is due, and calls back when another has taken its place."""
        backoff = Backoff()
        while True:
            self._refreshed.clear()
            if not (self.held and self.held.renew_s):
                await self._refreshed.wait()
                continue
            await sleep_until(self.held.renew_s)
            try:
                await self._refresh()
            except (Away, Denied) as error:
                self._note(f"The {self.title} is not renewed yet: {error}")
                await backoff.pause()
                continue
            backoff = Backoff()
            if self.held.is_owed:
                on_new(self)

    def settle(self) -> None:
        """Records that the task knows of this token."""
        if self.held and self.held.is_owed:
            self._wallet.put(self._name, replace(self.held, is_owed=False))

    async def _refresh(self) -> None:
        async with self._refreshing:
            if (old := self.held) and old.is_valid and not 0 < old.renew_s <= time.time():
                return
            new = await self.issue()
            is_owed = self.held is not None and (self.held.is_owed or self.held.token != new.token)
            self._wallet.put(self._name, replace(new, is_owed=is_owed))
            self._trouble = ""
            self._refreshed.set()

    def _note(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._emit(self.event_type, trouble)
