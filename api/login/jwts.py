"""Checks a JWT as an auth method asks: its signature, its issuer, its audience and its times."""

import asyncio
import contextlib
import math
from collections.abc import Sequence
from typing import Any

import jwt
import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from cryptography.x509 import load_pem_x509_certificate

from corral.api.login.discovery import discover
from corral.api.login.providers import KEPT_S, REFETCH_AFTER_S, Providers
from corral.fsm.records.base import SECOND
from corral.fsm.records.login import AuthConfig, AuthMethod, Leeways
from corral.jobspec.decoding import Json
from corral.web.replies import HttpError

ALGORITHMS = (*(f"{kind}{bits}" for kind in ("RS", "ES", "PS") for bits in (256, 384, 512)), "EdDSA")
DEFAULT_ALGORITHMS = ("RS256",)
DEFAULT_SKEW_NS = 60 * SECOND
DEFAULT_LIFE_NS = 150 * SECOND  # of a JWT that does not say when it expires
MAX_JWT_CHARS = 64 * 2**10
MAX_KEYS = 100

_Key = tuple[object, Any]  # its id, if it has one, and the public key


class _KeySet(msgspec.Struct):
    keys: list[Json]


def rejected(cause: str) -> HttpError:
    return HttpError(401, f"unable to validate provided token: {cause}")


def public_key(pem: str) -> Any:
    """Reads a public key or a certificate, or returns None."""
    try:
        data = pem.strip().encode()
        return (
            load_pem_x509_certificate(data).public_key()
            if "CERTIFICATE" in pem
            else load_pem_public_key(data)
        )
    except (ValueError, UnsupportedAlgorithm):
        return None


async def verified_claims(providers: Providers, method: AuthMethod, token: str, now_ns: int) -> Json:
    """Returns the claims of a JWT that the method accepts. Raises HttpError."""
    config = method.config
    if len(token) > MAX_JWT_CHARS:
        raise rejected(f"it is longer than {MAX_JWT_CHARS} characters")
    try:
        header = jwt.get_unverified_header(token)
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise rejected("it is not a JWT") from None
    allowed = [each for each in config.signing_algs or DEFAULT_ALGORITHMS if each in ALGORITHMS]
    if header.get("alg") not in allowed:
        raise rejected(f"it is not signed with one of the method's SigningAlgs: {', '.join(allowed)}")
    if config.public_keys:
        keys = await asyncio.to_thread(list, filter(None, map(public_key, config.public_keys)))
        claims = await asyncio.to_thread(_signed_claims, token, header["alg"], keys)
    else:
        claims = await _signed_by_provider(providers, config, token, header)
    if claims is None:
        raise rejected("no key of the auth method verifies its signature")
    if config.discovery_url and claims.get("iss") != (await discover(providers, config)).issuer:
        raise rejected("invalid issuer (iss) claim: it is not the provider")
    if config.bound_issuer and claims.get("iss") not in config.bound_issuer:
        raise rejected("invalid issuer (iss) claim: it is not among the method's BoundIssuer")
    if config.bound_audiences and not any(each in config.bound_audiences for each in audiences(claims)):
        raise rejected("invalid audience (aud) claim: it is not among the method's BoundAudiences")
    _check_times(claims, method.leeways, now_ns)
    return claims


def audiences(claims: Json) -> list[object]:
    named = claims.get("aud")
    return named if isinstance(named, list) else [named]


async def _signed_by_provider(
    providers: Providers, config: AuthConfig, token: str, header: Json
) -> Json | None:
    url = config.jwks_url
    authorities: Sequence[str] = [config.jwks_ca]
    if not url:
        url, authorities = (await discover(providers, config)).jwks_uri, config.discovery_ca_pem
    tried = None
    for max_age_s in KEPT_S, REFETCH_AFTER_S:  # the provider may have a new key
        known = await providers.document(url, authorities, _read_key_set, max_age_s=max_age_s)
        if known is not tried:
            keys = [key for key_id, key in known if key_id is None or header.get("kid") in (None, key_id)]
            if (claims := await asyncio.to_thread(_signed_claims, token, header["alg"], keys)) is not None:
                return claims
        tried = known
    return None


def _read_key_set(body: bytes) -> list[_Key]:
    keys: list[_Key] = []
    for each in msgspec.json.decode(body, type=_KeySet).keys[:MAX_KEYS]:
        if each.get("use", "sig") == "sig" and each.get("kty") != "oct" and "d" not in each:
            with contextlib.suppress(jwt.PyJWTError, ValueError, TypeError, KeyError):  # of another kind
                keys.append((each.get("kid"), jwt.PyJWK(each).key))
    return keys


def _signed_claims(token: str, algorithm: str, keys: Sequence[Any]) -> Json | None:
    for key in keys:
        try:
            payload = jwt.PyJWS().decode(token, key, algorithms=[algorithm])
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):  # or a key of another kind
            continue
        try:
            return msgspec.json.decode(payload, type=Json)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise rejected("its claims are not a JSON object") from None
    return None


def _check_times(claims: Json, leeways: Leeways, now_ns: int) -> None:
    """Judges by the cluster's time, which PyJWT cannot be given."""
    times = {name: claims[name] for name in ("iat", "nbf", "exp") if claims.get(name) is not None}
    if not times:
        raise rejected("no issued at (iat), not before (nbf), or expiration time (exp) claims in token")
    if not all(type(each) in (int, float) and abs(each) < 2**62 for each in times.values()):
        raise rejected("its iat, nbf and exp claims must be numbers")
    skew_ns = leeways.clock_skew_leeway or DEFAULT_SKEW_NS
    grace_ns = leeways.expiration_leeway or (0 if "exp" in times else DEFAULT_LIFE_NS)
    if now_ns > times.get("exp", max(times.values())) * SECOND + grace_ns + skew_ns:
        raise rejected("invalid expiration time (exp) claim: token is expired")
    start_s = max(times.get("nbf", -math.inf), times.get("iat", -math.inf))
    if now_ns < start_s * SECOND - leeways.not_before_leeway - skew_ns:
        raise rejected("invalid not before (nbf) or issued at (iat) claim: token is not yet valid")
