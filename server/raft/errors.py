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


class ChangeRefused(RaftError):
    """The members and the leader are as they were. The message tells the operator why."""


class StorageError(RaftError):
    """The data directory cannot be trusted or written, so the server must not run."""

    @staticmethod
    def of(error: OSError) -> "StorageError":
        failure = StorageError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        failure.__cause__ = error
        return failure


class Damaged(StorageError):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(
            f"{path} is damaged: {problem}. This server will not run on it, as it might lose "
            "acknowledged writes. The other servers carry on if they are a majority. Move the whole data "
            "directory aside, and start this server again with --join and their Raft addresses in place of "
            "--peers: it copies their state, and votes only once it has caught up. If they are not a "
            "majority, or there are none, see docs/servers.md."
        )


class UnknownFormat(StorageError):
    def __init__(self, path: str, found: int, known: int) -> None:
        super().__init__(
            f"{path} has format version {found}, and this corral reads version {known}. "
            "Run the release that wrote it, or a later one."
        )
