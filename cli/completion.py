"""`corral completion`"""

import click
from click.shell_completion import get_completion_class

from corral.cli.terminal import say


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and ids.

    In ~/.bashrc, for example: eval "$(corral completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind is not None
    root = click.get_current_context().find_root().command
    say(*kind(root, {}, "corral", "_CORRAL_COMPLETE").source().splitlines())
