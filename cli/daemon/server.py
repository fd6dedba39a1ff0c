"""Joins a server to the machine's clock, disk and network, and keeps it up."""

import gc
import logging
from contextlib import AsyncExitStack, closing
from random import SystemRandom

import click
import uvloop

from corral.api.access.workloads import ClaimSettings
from corral.api.app import serve_http
from corral.api.audit.log import AuditLog
from corral.api.call import AccessSettings
from corral.cli.daemon.cluster_key import KEY_FILE, cluster_keys, store_generated_key
from corral.cli.daemon.gc_tuning import keep_scans_short
from corral.cli.daemon.lifetime import first_of, raise_open_file_limit, stop_requested
from corral.cli.daemon.listeners import secure_listeners
from corral.cli.terminal import describe, reporting
from corral.config.logs import start_logging
from corral.config.settings import ServerSettings, SettingsError
from corral.config.tls import SERVER_ROLE
from corral.fsm.commands import FormatError
from corral.server.agreement import Disagreement
from corral.server.archives.schedule import Schedule, ScheduledSnapshots
from corral.server.io.clock import Clock
from corral.server.io.disk import LocalDisk
from corral.server.io.network import TcpNetwork
from corral.server.io.tls import TlsNetwork
from corral.server.keyring import WrongKey
from corral.server.leader.collector import Retention
from corral.server.raft.errors import StorageError
from corral.server.server import Server

log = logging.getLogger("corral.server")


def run_server(settings: ServerSettings) -> None:
    start_logging(settings.log_level, settings.log_format)
    raise_open_file_limit()
    with reporting(SettingsError, StorageError):
        uvloop.run(_serve(settings))


async def _serve(settings: ServerSettings) -> None:
    stop = stop_requested()
    tls = secure_listeners(settings, SERVER_ROLE)
    keys = cluster_keys(settings)
    server = Server(
        name=settings.name,
        address=str(settings.raft),
        peers=[str(peer) for peer in settings.first_members],
        join=[str(peer) for peer in settings.join],
        cluster_key=keys.current,
        previous_keys=keys.previous,
        heartbeat_ttl_s=settings.heartbeat_ttl_s,
        gang_wait_s=settings.gang_wait_s,
        retention=Retention(
            settings.keep_history_s, settings.keep_jobs_s, settings.keep_nodes_s, settings.keep_failed_s
        ),
        clock=Clock(),
        disk=LocalDisk(settings.data_dir),
        network=TlsNetwork(TcpNetwork(), tls) if tls else TcpNetwork(),
        random=SystemRandom(),
    )
    gc.collect()  # the one full scan, while nothing waits for it
    async with AsyncExitStack() as running:
        try:
            await server.start()
        except OSError as error:
            raise click.ClickException(error.strerror or str(error)) from None
        except WrongKey as error:
            settings.check_key_for(len(server.raft.members))  # a missing key is the likelier mistake
            own = settings.data_dir / KEY_FILE
            hint = f". The key that this server made is in {own}" if own.exists() else ""
            raise click.ClickException(f"{settings.data_dir}: {error}{hint}") from None
        except FormatError as error:
            raise click.ClickException(f"{settings.data_dir}: {error}") from None
        running.push_async_callback(server.stop)
        settings.check_key_for(len(server.raft.members))  # the stored members, whatever --peers says
        store_generated_key(keys)  # nothing has been awaited since the start, so nothing is sealed yet

        host, port = settings.http
        hosts = tuple(name.lower() for name in (host, *settings.allowed_hosts))
        access = AccessSettings(
            settings.join_key,
            bool(settings.acl),
            hosts,
            settings.data_dir / "acl-bootstrap-reset",
            tls,
            acl_follows_state=settings.acl is None,
            audits_without_acl=bool(settings.audit),
            claims=ClaimSettings(settings.oidc_issuer, settings.vault_audience, settings.vault_claims),
        )
        audit_path = settings.audit_log or settings.data_dir / "audit.log"
        with reporting(OSError, about=f"cannot open the audit log {audit_path}"):
            audit = None if settings.audit is False else running.enter_context(closing(AuditLog(audit_path)))
        try:
            await running.enter_async_context(
                serve_http(server, host=host, port=port, access=access, audit=audit)
            )
        except OSError as error:
            raise click.ClickException(f"cannot listen on {settings.http}: {describe(error)}") from None

        url = settings.http.url_with(tls=settings.has_tls)
        log.info(
            "%(name)s serves %(url)s, with Raft on %(server)s",
            {"name": settings.name, "url": url, "server": settings.raft},
        )
        duties = [keep_scans_short(server)]
        if settings.snapshot_dir:
            schedule = Schedule(settings.snapshot_dir, settings.snapshot_interval_s, settings.snapshot_keep)
            duties.append(ScheduledSnapshots(server, schedule).run())
        await first_of(stop.wait(), _exit_on_failure(server), *duties)
        log.info("%(name)s is stopping", {"name": settings.name})
        await server.retire()


async def _exit_on_failure(server: Server) -> None:
    error = await server.failed()
    # A full disk, or data that is damaged or too new, needs no traceback. Anything else is a bug, and does.
    is_bug = not isinstance(error, StorageError | FormatError | WrongKey | Disagreement)
    log.critical("cannot go on: %(error)s", {"error": error}, exc_info=error if is_bug else None)
    raise click.exceptions.Exit(1)
