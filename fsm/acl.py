"""Who may do what. These tables only store it: the API judges each request."""

from sortedcontainers import SortedDict

from corral.fsm.records.acl import Policy, Token


class AclTables:
    def __init__(self) -> None:
        self.bootstrap_index = 0
        self.policies: SortedDict[str, Policy] = SortedDict()
        self.tokens: SortedDict[str, Token] = SortedDict()  # by accessor
        self._by_secret: dict[str, Token] = {}

    def token_with(self, secret_id: str) -> Token | None:
        return self._by_secret.get(secret_id)

    def put_token(self, token: Token) -> None:
        """A token keeps its secret for life."""
        self.tokens[token.accessor_id] = self._by_secret[token.secret_id] = token

    def remove_token(self, accessor_id: str) -> None:
        del self._by_secret[self.tokens.pop(accessor_id).secret_id]
