"""A small identity provider on loopback, which counts its requests and can be made to misbehave."""

import base64
import hashlib
import time
import uuid
from collections import Counter
from contextlib import asynccontextmanager

import jwt
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from yarl import URL

CLIENT_SECRET = "client-secret-in-clear"
CALLBACK = "http://localhost:4649/oidc/callback"


class Issuer:
    def __init__(self):
        self.url = "issuer"
        self.rotate()

    def rotate(self):
        self.key, self.key_id = ec.generate_private_key(ec.SECP256R1()), str(uuid.uuid4())
        self.pem = (
            self.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
        )

    def sign(self, **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "sub": "ada", "aud": "corral", "exp": int(time.time()) + 3600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, self.key, "ES256", {"kid": self.key_id})

    def method(self, name="ci", kind="JWT", **config):
        config = {"SigningAlgs": ["ES256"], "BoundAudiences": ["corral"], **config}
        if not {"JWKSURL", "OIDCDiscoveryURL"} & config.keys():
            config.setdefault("JWTValidationPubKeys", [self.pem])
        return {"Name": name, "Type": kind, "TokenLocality": "local", "MaxTokenTTL": "10m", "Config": config}


class Provider(Issuer):
    def __init__(self):
        super().__init__()
        self.asked, self.overrides, self._codes = Counter(), {}, {}
        self.user_info = {"sub": "ada", "groups": ["ops"]}

    def oidc_method(self, **config):
        client = {"OIDCClientID": "corral", "OIDCClientSecret": CLIENT_SECRET, "OIDCEnablePKCE": True}
        usual = {"OIDCDiscoveryURL": self.url, "AllowedRedirectURIs": [CALLBACK], **client}
        return self.method("sso", "OIDC", **usual | {"ListClaimMappings": {"groups": "groups"}} | config)

    def approve(self, auth_url, **claims):
        """Does what the user would in the browser. Gives the callback's query."""
        query, code = URL(auth_url).query, str(uuid.uuid4())
        self._codes[code] = query, self.sign(**{"nonce": query["nonce"]} | claims)
        return {"state": query["state"], "code": code}

    async def answer(self, request):
        self.asked[name := request.path.rpartition("/")[2]] += 1
        if name in self.overrides:
            return self.overrides[name]()
        if name == "keys":
            key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return web.json_response({"keys": [{"kty": "new"}, key | {"kid": self.key_id}]})
        if name == "token":
            return self._redeem(request.headers.get("Authorization"), await request.post())
        if name == "userinfo":
            assert request.headers["Authorization"] == "Bearer access"
            return web.json_response(self.user_info)
        endpoints = {
            f"{each}_endpoint": f"{self.url}/{each}" for each in ("authorization", "token", "userinfo")
        }
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints})

    def _redeem(self, authorization, form):
        query, id_token = self._codes.pop(form["code"], ({}, None))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if (
            authorization != f"Basic {base64.b64encode(f'corral:{CLIENT_SECRET}'.encode()).decode()}"
            or query.get("code_challenge") != challenge.decode().rstrip("=")
            or query["redirect_uri"] != form["redirect_uri"]
        ):
            return web.json_response(
                {"error": "invalid_grant", "error_description": form["code"]}, status=400
            )
        return web.json_response({"id_token": id_token, "access_token": "access"})


@asynccontextmanager
async def running_provider(tls=None):
    provider, app = Provider(), web.Application()
    app.router.add_route("*", "/{path:.*}", provider.answer)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=tls)
    try:
        provider.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
        yield provider
    finally:
        await server.close()
