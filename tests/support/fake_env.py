"""The least that is an EnvReplacer."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from corral.client.errors import Escape


class FakeEnv:
    def __init__(self, root, **variables):
        self.root, self.task = root, root / "task"
        self.local = self.task / "local"
        self.local.mkdir(parents=True)
        self.variables = variables

    def look_up(self, name):
        return self.variables.get(name)

    def expand(self, value):
        if isinstance(value, Mapping):
            return {key: self.expand(inner) for key, inner in value.items()}
        return re.sub(r"\$\{([^}]+)\}", lambda found: self.variables.get(found[1], found[0]), value)

    def host_path(self, path):
        """It follows no links, so that the code under test has to."""
        full = Path(os.path.normpath(self.task / self.expand(path)))
        if not full.is_relative_to(self.root):
            raise Escape(f'"{path}" leads out of the allocation\'s directory')
        return full
