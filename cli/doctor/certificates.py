"""Checks that the certificates would be accepted, and for how much longer."""

from datetime import UTC, datetime

from cryptography import x509

from corral.cli.daemon.listeners import EXPIRES_SOON
from corral.cli.doctor.findings import Finding
from corral.config.settings import ServerSettings, Settings, SettingsError
from corral.config.tls import NODE_ROLE, SERVER_ROLE, Tls

_CHECK = "certificates"
_RENEW = "Issue another with `corral tls init`, and send the process SIGHUP to load it."
_NEW_CA = "Make a new CA, and give every machine both CAs before any gets a certificate of the new one."


def check(settings: Settings) -> tuple[Tls | None, list[Finding]]:
    """Returns the certificates too, if there are any and they can be used."""
    if not (settings.tls_ca and settings.tls_cert and settings.tls_key):
        return None, [Finding(_CHECK, "skipped", "TLS is off")]
    role = SERVER_ROLE if isinstance(settings, ServerSettings) else NODE_ROLE
    try:
        tls = Tls(role, ca=settings.tls_ca, cert=settings.tls_cert, key=settings.tls_key)
        authorities = x509.load_pem_x509_certificates(settings.tls_ca.read_bytes())
    except (SettingsError, ValueError) as error:
        return None, [Finding(_CHECK, "failed", str(error), f"Check the three files. {_RENEW}")]
    own = x509.load_pem_x509_certificates(settings.tls_cert.read_bytes())
    issuers = [each for each in authorities if each.subject == own[-1].issuer] or authorities
    return tls, [
        _expiry(str(settings.tls_cert), tls.expires, _RENEW),
        _expiry(f"The CA in {settings.tls_ca}", max(each.not_valid_after_utc for each in issuers), _NEW_CA),
    ]


def _expiry(what: str, expires: datetime, remedy: str) -> Finding:
    left = expires - datetime.now(UTC)
    detail = f"{what} expires in {left.days} days, on {expires:%Y-%m-%d}"
    return (
        Finding(_CHECK, "warning", detail, remedy) if left < EXPIRES_SOON else Finding(_CHECK, "ok", detail)
    )
