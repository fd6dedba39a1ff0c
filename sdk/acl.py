"""`Client.acl`: policies, roles, tokens and logins."""

from collections.abc import Mapping, Sequence
from typing import cast

from corral.sdk import records as r
from corral.sdk.endpoints import Endpoints, segment


class Acl(Endpoints):
    def bootstrap(self, secret: str = "") -> r.Token:
        return cast(r.Token, self._put("acl/bootstrap", {"BootstrapSecret": secret}))

    def policies(self) -> Sequence[r.PolicyStub]:
        return cast(Sequence[r.PolicyStub], self._get("acl/policies"))

    def policy(self, name: str) -> r.Policy:
        return cast(r.Policy, self._get(f"acl/policy/{segment(name)}"))

    def put_policy(
        self, name: str, rules: str, *, description: str = "", job_acl: Mapping[str, str] | None = None
    ) -> None:
        body = {"Name": name, "Rules": rules, "Description": description, "JobACL": job_acl}
        self._put(f"acl/policy/{segment(name)}", body)

    def delete_policy(self, name: str) -> None:
        self._send("DELETE", f"acl/policy/{segment(name)}")

    def tokens(self) -> Sequence[r.TokenStub]:
        return cast(Sequence[r.TokenStub], self._get("acl/tokens"))

    def token(self, accessor_id: str = "self") -> r.Token:
        return cast(r.Token, self._get(f"acl/token/{segment(accessor_id)}"))

    def create_token(
        self,
        name: str = "",
        policies: Sequence[str] = (),
        *,
        roles: Sequence[str] = (),
        management: bool = False,
        ttl_s: float | None = None,
        unix_user: str = "",
    ) -> r.Token:
        body = {
            "Name": name,
            "Type": "management" if management else "client",
            "Policies": tuple(policies),
            "Roles": [{"Name": each} for each in roles],
            "ExpirationTTL": round((ttl_s or 0) * 1e9),
            "UnixUser": unix_user,
        }
        return cast(r.Token, self._put("acl/token", body))

    def delete_token(self, accessor_id: str) -> None:
        self._send("DELETE", f"acl/token/{segment(accessor_id)}")

    def one_time_token(self) -> str:
        """Returns a secret that can be exchanged for this client's token, once, within 10 minutes."""
        return cast(str, self._put("acl/token/onetime")["OneTimeToken"]["OneTimeSecretID"])

    def roles(self) -> Sequence[r.Role]:
        return cast(Sequence[r.Role], self._get("acl/roles"))

    def put_role(self, name: str, policies: Sequence[str], *, description: str = "") -> r.Role:
        """Makes a role, or changes the one that has this name."""
        known_id = next((each["ID"] for each in self.roles() if each["Name"] == name), "")
        links = [{"Name": each} for each in policies]
        body = {"ID": known_id, "Name": name, "Description": description, "Policies": links}
        return cast(r.Role, self._put("acl/role", body))

    def delete_role(self, name: str) -> None:
        self._send("DELETE", f"acl/role/{self._get(f'acl/role/name/{segment(name)}')['ID']}")

    def auth_methods(self) -> Sequence[r.AuthMethodStub]:
        return cast(Sequence[r.AuthMethodStub], self._get("acl/auth-methods"))

    def auth_method(self, name: str) -> r.AuthMethod:
        return cast(r.AuthMethod, self._get(f"acl/auth-method/{segment(name)}"))

    def put_auth_method(self, method: Mapping[str, object]) -> r.AuthMethod:
        return cast(r.AuthMethod, self._put("acl/auth-method", method))

    def delete_auth_method(self, name: str) -> None:
        self._send("DELETE", f"acl/auth-method/{segment(name)}")

    def binding_rules(self) -> Sequence[r.BindingRuleStub]:
        return cast(Sequence[r.BindingRuleStub], self._get("acl/binding-rules"))

    def binding_rule(self, rule_id: str) -> r.BindingRule:
        return cast(r.BindingRule, self._get(f"acl/binding-rule/{segment(rule_id)}"))

    def create_binding_rule(
        self, method: str, kind: str, name: str = "", *, selector: str = "", description: str = ""
    ) -> r.BindingRule:
        body = {"AuthMethod": method, "BindType": kind, "BindName": name, "Selector": selector}
        return cast(r.BindingRule, self._put("acl/binding-rule", body | {"Description": description}))

    def delete_binding_rule(self, rule_id: str) -> None:
        self._send("DELETE", f"acl/binding-rule/{segment(rule_id)}")

    def login(self, jwt: str, method: str = "") -> r.Token:
        """Exchanges a JWT for a token. With no method, the cluster's default is used."""
        return cast(r.Token, self._put("acl/login", {"AuthMethodName": method, "LoginToken": jwt}))

    def oidc_auth_url(self, redirect_uri: str, nonce: str, method: str = "") -> str:
        body = {"AuthMethodName": method, "RedirectURI": redirect_uri, "ClientNonce": nonce}
        return cast(str, self._put("acl/oidc/auth-url", body)["AuthURL"])

    def complete_oidc(
        self, redirect_uri: str, nonce: str, callback: Mapping[str, str], method: str = ""
    ) -> r.Token:
        """Takes the query with which the provider sent the browser back."""
        body = {"AuthMethodName": method, "RedirectURI": redirect_uri, "ClientNonce": nonce}
        answer = {name.capitalize(): callback.get(name, "") for name in ("state", "code", "iss")}
        return cast(r.Token, self._put("acl/oidc/complete-auth", body | answer))
