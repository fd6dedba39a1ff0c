"""What can go wrong, by what the caller may do about it."""


class RaftError(Exception):
    pass


class NotLeader(RaftError):
    """Nothing was done. Ask the leader, once there is one."""


class OutcomeUnknown(RaftError):
    """Leadership ended before the command was applied. The next leader may still commit it."""


class Unreachable(RaftError):
    """No reply will come. The peer may or may not have acted on the request."""


class Overloaded(RaftError):
    """Nothing was done, because it would pass a limit."""


class StorageError(RaftError):
    """The data directory cannot be trusted or written, so the server must not run."""


class Damaged(StorageError):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(
            f"{path} is damaged: {problem}. This server will not run on it, as it might lose "
            "acknowledged writes. The other servers carry on if they are a majority."
        )


class UnknownFormat(StorageError):
    def __init__(self, path: str, found: int, known: int) -> None:
        super().__init__(
            f"{path} has format version {found}, and this corral reads version {known}. "
            "Run the release that wrote it, or a later one."
        )
