class AgentError(Exception):
    """The agent cannot go on. The message is complete, and meant for the operator."""


class Superseded(AgentError):
    """Another agent holds this node, and runs its tasks."""


class Forgotten(Superseded):
    """The node's cluster has dropped it and will not take it back, so its tasks have gone to other nodes."""


class StartError(Exception):
    """A task cannot start. The message becomes a task event, of the type `event` or else of the step's.

    Unless it is `transient`, trying again on this node would not help, so the restart policy is skipped.
    """

    def __init__(self, message: str, *, transient: bool = False, event: str = "") -> None:
        super().__init__(message)
        self.transient, self.event = transient, event


class Escape(ValueError):
    """A path, or a link on it, leads out of the directory that it must stay in."""


class TooManyLinks(Escape):
    """A path leads through a loop of links, or through more of them than the kernel follows."""


class NotRunning(Exception):
    """What was asked needs a task that runs. The message is meant for the user."""
