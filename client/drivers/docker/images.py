"""Gets an image onto the node."""

import asyncio
import base64
import re
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from corral.api.jobs.docker_values import Image, read_image
from corral.api.jobs.driver_configs import Auth, DockerConfig
from corral.client.drivers.docker.engine import Engine, EngineError
from corral.client.errors import StartError
from corral.config.values import duration_s

# Engines pass on a registry's verdict only as text.
_DENIED = re.compile(r"unauthorized|denied|authentication required|no basic auth|invalid username", re.I)
_ABSENT = re.compile(r"not found|manifest unknown|name unknown|no matching manifest|invalid reference", re.I)


@dataclass
class _Pull:
    task: asyncio.Task[None]
    waiters: int = 0


class Images:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By credentials too, so that one task's wrong password does not fail another.
        self._pulls: dict[tuple[Image, Auth], _Pull] = {}

    async def provide(self, config: DockerConfig, tell: Callable[[str], None]) -> None:
        """Raises StartError."""
        image = read_image(config.image)
        try:
            may_have_moved = config.force_pull or image.version == "latest"
            if not may_have_moved and await self._engine.find(f"/images/{image}/json"):
                return
            tell(f"Downloading image {image}")
            async with asyncio.timeout(duration_s(config.image_pull_timeout)):
                try:
                    await self._join_pull(image, config.auth)
                except EngineError as error:
                    if not (config.auth_soft_fail and config.auth != Auth() and _DENIED.search(str(error))):
                        raise
                    await self._join_pull(image, Auth())
        except TimeoutError:
            cause = f"it took longer than image_pull_timeout, {config.image_pull_timeout}"
            raise StartError(f"cannot pull {image}: {cause}", transient=True) from None
        except EngineError as error:
            final = error.status is not None and (_DENIED.search(str(error)) or _ABSENT.search(str(error)))
            raise StartError(f"cannot pull {image}: {error}", transient=not final) from None

    async def _join_pull(self, image: Image, auth: Auth) -> None:
        """The pull goes on for as long as anyone waits for it."""
        key = (image, auth)
        if key not in self._pulls:
            self._pulls[key] = _Pull(asyncio.create_task(self._pull(image, auth)))
        pull = self._pulls[key]
        pull.waiters += 1
        try:
            await asyncio.shield(pull.task)
        finally:
            pull.waiters -= 1
            if not pull.waiters:
                del self._pulls[key]
                pull.task.cancel()

    async def _pull(self, image: Image, auth: Auth) -> None:
        query = {"fromImage": image.repository, "tag": image.version}
        async with self._engine.stream("POST", "/images/create", query, headers=_headers(auth)) as progress:
            async for line in progress:
                # The status was sent before the work began, so a failure comes as a line of progress.
                if line.strip() and (error := msgspec.json.decode(line).get("error")):
                    raise EngineError(str(error).strip(), 200)


def _headers(auth: Auth) -> dict[str, str]:
    if auth == Auth():
        return {}
    fields = {
        "username": auth.username,
        "password": auth.password,
        "email": auth.email,
        "serveraddress": auth.server_address,
    }
    return {"X-Registry-Auth": base64.urlsafe_b64encode(msgspec.json.encode(fields)).decode()}
