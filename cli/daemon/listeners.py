"""What a server or a node agent does about the network before it listens."""

import asyncio
import logging
import signal
from datetime import UTC, datetime, timedelta

from corral.config.exposure import check_exposure
from corral.config.settings import Settings, SettingsError
from corral.config.tls import Tls

log = logging.getLogger("corral.tls")

EXPIRES_SOON = timedelta(days=30)


def secure_listeners(settings: Settings, role: str) -> Tls | None:
    """Refuses an exposed port, and loads any certificates, which SIGHUP reloads. Raises SettingsError."""
    if warning := check_exposure(settings):
        log.warning("%s", warning)
    loop = asyncio.get_running_loop()
    if not (settings.tls_ca and settings.tls_cert and settings.tls_key):
        loop.add_signal_handler(signal.SIGHUP, log.info, "there are no certificates to reload")
        return None
    tls = Tls(role, ca=settings.tls_ca, cert=settings.tls_cert, key=settings.tls_key)
    _log_expiry(tls, "loaded")
    loop.add_signal_handler(signal.SIGHUP, _reload, tls)
    return tls


def _reload(tls: Tls) -> None:
    try:
        tls.reload()
    except SettingsError as error:
        log.error("keeping the certificates that were loaded before: %(error)s", {"error": error})
    else:
        _log_expiry(tls, "reloaded")


def _log_expiry(tls: Tls, done: str) -> None:
    level = logging.WARNING if tls.expires < datetime.now(UTC) + EXPIRES_SOON else logging.INFO
    log.log(level, "%s a certificate that expires on %s", done, f"{tls.expires:%Y-%m-%d %H:%M} UTC")
