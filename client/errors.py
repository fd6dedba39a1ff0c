class AgentError(Exception):
    """The agent cannot go on. The message is complete, and meant for the operator."""


class StartError(Exception):
    """A task cannot start, and trying again here would not help. The message becomes a task event."""
