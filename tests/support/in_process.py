"""Runs a command of the CLI in this process, against the `api` or the `root` fixture."""

import asyncio
import os
import re

from click.testing import CliRunner

from corral.cli.main import main
from support.processes import clean_environment


async def corral(api, *words):
    env = dict.fromkeys(os.environ.keys() - clean_environment().keys())
    env |= {"CORRAL_TOKEN": getattr(api, "secret", None)}
    words = [*words, "--address", api.url]
    done = await asyncio.to_thread(CliRunner().invoke, main, words, env=env, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return re.sub(" +", " ", done.stdout)
