"""Seals and opens secrets with AES-GCM, under data keys that the cluster key wraps.

A secret is bound to the name of its record, so it cannot be opened as another's.
"""

import hmac
from collections.abc import Sequence
from random import Random

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from corral.fsm import commands
from corral.fsm.commands import Command
from corral.fsm.records.identity import SigningKey
from corral.fsm.records.login import AuthMethod
from corral.fsm.records.secret import DataKey, Sealed, digest_of
from corral.fsm.records.variable import Variable
from corral.fsm.store import holders
from corral.fsm.store.holders import H, Holder
from corral.fsm.store.state import State

_KEY_BYTES = 32
_KEY_ID_BYTES = 8
_NONCE_BYTES = 12


class SealingError(Exception):
    """A secret does not open."""


class WrongKey(SealingError):
    """The secrets were sealed under another cluster key."""

    def __init__(self) -> None:
        super().__init__(
            "its secrets are sealed under another cluster key. Set CORRAL_CLUSTER_KEY to that key, or keep "
            "this one and set CORRAL_PREVIOUS_CLUSTER_KEY to that"
        )


class Keyring:
    """Seals and opens secrets. Its methods raise SealingError, and may be called from any thread."""

    def __init__(self, cluster_key: bytes, previous_keys: Sequence[bytes], random: Random) -> None:
        """Takes `random` to make keys and nonces: outside tests, pass a SystemRandom."""
        # Derived, since the cluster key itself authenticates the servers' traffic.
        self._wrappers = [
            AESGCM(hmac.digest(key, b"corral data keys", "sha256")) for key in (cluster_key, *previous_keys)
        ]
        self._mac_key = hmac.digest(cluster_key, b"corral logins", "sha256")
        self._random = random
        self._ciphers: dict[bytes, AESGCM] = {}  # by wrapped key

    def check(self, state: State) -> None:
        """Makes sure that every data key of the state can be unwrapped."""
        for key in state.data_keys:
            self._cipher(key)

    def mac(self, *parts: str | int) -> bytes:
        """Returns a value that every server derives alike from these parts, and that nobody else can."""
        return hmac.digest(self._mac_key, msgspec.msgpack.encode(parts), "sha256")

    def new_key(self) -> DataKey:
        return self._wrap(self._random.randbytes(_KEY_ID_BYTES).hex(), self._random.randbytes(_KEY_BYTES))

    def rotation(self, state: State) -> commands.RotateKey:
        """Returns the command that adds a data key, and wraps the others under the current cluster key."""
        rewrapped = (self._wrap(key.id, _unwrap(key, self._wrappers)) for key in state.data_keys)
        return commands.RotateKey(self.new_key(), tuple(rewrapped))

    def needs_previous_key(self, state: State) -> bool:
        """Whether some data key is still wrapped under a cluster key that is no longer the current one."""
        try:
            for key in state.data_keys:
                _unwrap(key, self._wrappers[:1])
        except WrongKey:
            return True
        return False

    def opened(self, state: State, holder: H) -> H:
        """Returns a record of this state with its secret in clear."""
        if holder.sealed is None:
            return holder
        key = next(key for key in state.data_keys if key.id == holder.sealed.key_id)
        try:
            clear = msgspec.msgpack.decode(_decrypt(self._cipher(key), holder.sealed.data, _label(holder)))
        except (InvalidTag, ValueError):
            raise SealingError(f"the secret of {holders.describe(holder)} is damaged") from None
        if isinstance(holder, Variable):
            return replace(holder, items=clear, sealed=None)
        if isinstance(holder, SigningKey):
            return replace(holder, private_key=clear, sealed=None)
        if isinstance(holder, AuthMethod):
            return replace(holder, client_secret=clear, sealed=None)
        return replace(holder, secret_id=clear, secret_digest=b"", sealed=None)

    def seal(self, key: DataKey, holder: Holder) -> Sealed:
        """Encrypts the secret of a record that has it in clear."""
        clear = msgspec.msgpack.encode(_secret_of(holder))
        return Sealed(key.id, self._encrypt(self._cipher(key), clear, _label(holder)))

    def seal_command(self, state: State, command: Command) -> Command:
        """Returns the command with no secret in clear. Before the cluster has a data key, it is unchanged."""
        if not state.data_keys:
            return command

        def sealed(holder: H) -> H:
            return holders.with_sealed(holder, self.seal(state.data_keys[-1], holder))

        match command:
            case commands.PutVariable() | commands.AcquireLock():
                return replace(command, variable=sealed(command.variable))
            case commands.BootstrapAcl() | commands.CreateToken():
                return replace(command, token=sealed(command.token))
            case commands.PutAuthMethod():
                return replace(command, method=sealed(command.method))
            case commands.RegisterNode():
                return replace(command, node=sealed(command.node))
            case commands.RotateSigningKey():
                return replace(command, added=tuple(map(sealed, command.added)))
            case commands.ReportAllocs():
                return replace(command, secret_id="", secret_digest=digest_of(command.secret_id))
        return command

    def take_over(self, archived: State, data_keys: tuple[DataKey, ...]) -> None:
        """Seals every secret of an archive's state anew, under the newest of a cluster's data keys."""
        if data_keys:
            for holder in list(holders.holders(archived)):
                clear = self.opened(archived, holder)
                holders.put(archived, holders.with_sealed(holder, self.seal(data_keys[-1], clear)))
        archived.data_keys = ()

    def _wrap(self, key_id: str, key: bytes) -> DataKey:
        return DataKey(key_id, self._encrypt(self._wrappers[0], key, key_id.encode()))

    def _cipher(self, key: DataKey) -> AESGCM:
        if key.wrapped not in self._ciphers:
            self._ciphers[key.wrapped] = AESGCM(_unwrap(key, self._wrappers))
        return self._ciphers[key.wrapped]

    def _encrypt(self, cipher: AESGCM, clear: bytes, label: bytes) -> bytes:
        nonce = self._random.randbytes(_NONCE_BYTES)
        return nonce + cipher.encrypt(nonce, clear, label)


def _secret_of(holder: Holder) -> object:
    if isinstance(holder, Variable):
        return holder.items
    if isinstance(holder, AuthMethod):
        return holder.client_secret
    return holder.private_key if isinstance(holder, SigningKey) else holder.secret_id


def _unwrap(key: DataKey, wrappers: Sequence[AESGCM]) -> bytes:
    for wrapper in wrappers:
        try:
            return _decrypt(wrapper, key.wrapped, key.id.encode())
        except (InvalidTag, ValueError):
            continue
    raise WrongKey


def _decrypt(cipher: AESGCM, data: bytes, label: bytes) -> bytes:
    return cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], label)


def _label(holder: Holder) -> bytes:
    return msgspec.msgpack.encode(holders.name_of(holder))
