"""Variables, where the archive holds the keys that open them.

From 1.9 on, Nomad stores each data key in its state, wrapped by a key encryption key. With the default
provider, `aead`, that key lies beside it. With a KMS, or in a redacted archive, it does not. Both layers are
AES-GCM with the nonce in front, and a variable's items are JSON, bound to the id of their data key.
"""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from corral.config.wording import quoted
from corral.fsm.records.base import Record
from corral.fsm.records.variable import Variable
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.server.archives.nomad.report import ImportReport, named
from corral.server.archives.nomad.values import RecordReader

_NONCE_BYTES = 12


class _Blob(Record, frozen=True):
    ciphertext: bytes = b""


class _WrappedKey(Record, frozen=True):
    key_encryption_key: bytes = b""
    wrapped_data_encryption_key: _Blob = _Blob()


class _RootKey(Record, frozen=True):
    key_id: str
    wrapped_keys: tuple[_WrappedKey, ...] = ()


class _Encrypted(Record, frozen=True):
    key_id: str = ""
    data: bytes = b""
    lock: Any = None


_ROOT_KEY, _ENCRYPTED, _VARIABLE = RecordReader(_RootKey), RecordReader(_Encrypted), RecordReader(Variable)


class VariableImporter:
    """Collects variables and keys, whose `add` methods raise BadRecord, and then opens what it can."""

    def __init__(self, report: ImportReport) -> None:
        self._report = report
        self._keys: dict[str, bytes] = {}
        self._variables: list[tuple[Variable, _Encrypted]] = []

    def add_key(self, raw: Json) -> None:
        root = _ROOT_KEY.read(raw)
        for each in root.wrapped_keys:
            if key := _decrypted(each.key_encryption_key, each.wrapped_data_encryption_key.ciphertext, b""):
                self._keys[root.key_id] = key

    def add_variable(self, raw: Json) -> None:
        self._variables.append((_VARIABLE.read(raw), _ENCRYPTED.read(raw)))

    def finish(self, state: State) -> None:
        closed: defaultdict[str, list[str]] = defaultdict(list)
        for variable, encrypted in self._variables:
            if (items := self._items(encrypted)) is None:
                closed[variable.namespace].append(quoted(variable.path))
                continue
            subject = named("variable", variable.path, variable.namespace)
            if not items:
                self._report.note(subject, "is left out, since it has no items")
                continue
            if encrypted.lock:
                self._report.note(subject, "is not locked here, though its holder may work on in Nomad")
            state.variables.put(replace(variable, items=items, sealed=None))
        for namespace, paths in closed.items():
            self._report.note(
                f"variables in namespace {quoted(namespace)}",
                f"the archive has no key that opens {', '.join(paths)}. Copy them with `corral var import`",
            )

    def _items(self, encrypted: _Encrypted) -> dict[str, str] | None:
        key = self._keys.get(encrypted.key_id, b"")
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            clear = _decrypted(key, encrypted.data, encrypted.key_id.encode())
            return msgspec.json.decode(clear, type=dict[str, str] | None) or {}
        return None


def _decrypted(key: bytes, data: bytes, label: bytes) -> bytes:
    """Returns the clear text, or nothing if the key does not open it."""
    try:
        return AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], label)
    except (InvalidTag, ValueError):
        return b""
