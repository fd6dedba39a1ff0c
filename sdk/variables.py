"""`Client.variables`: settings and secrets for tasks' templates."""

from collections.abc import Mapping, Sequence
from typing import cast

from corral.sdk import records as r
from corral.sdk.endpoints import Endpoints, segment
from corral.sdk.transport import ApiError


class Variables(Endpoints):
    """Variables by path. With `check_index`, a write needs that ModifyIndex; 0 if it must be new."""

    def list(self, prefix: str = "") -> Sequence[r.VariableStub]:
        return cast(Sequence[r.VariableStub], self._get("vars", prefix=prefix))

    def get(self, path: str) -> r.Variable:
        return cast(r.Variable, self._get(f"var/{segment(path)}"))

    def put(self, path: str, items: Mapping[str, str], *, check_index: int | None = None) -> r.Variable:
        return cast(r.Variable, self._write("PUT", path, {"Items": dict(items)}, check_index))

    def delete(self, path: str, *, check_index: int | None = None) -> None:
        self._write("DELETE", path, None, check_index)

    def _write(self, method: str, path: str, body: object, check_index: int | None) -> object:
        try:
            return self._send(method, f"var/{segment(path)}", body, cas=check_index)
        except ApiError as error:
            if error.status != 409:
                raise
        # The server's answer holds the variable's items, which do not belong in an error.
        cause = "it is locked" if check_index is None else f"its index is not {check_index}, or it is locked"
        raise ApiError(409, f'variable "{path}" was left as it is, since {cause}')
