from typing import IO

from corral.api.archives.container import BadArchive
from corral.fsm.state import State


def read_nomad_state(contents: IO[bytes], index: int) -> tuple[State, list[str]]:
    raise BadArchive("Nomad saved it, and corral reads only its own")
