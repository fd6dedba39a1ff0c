"""Which checks a server and a node get."""

from corral.cli.doctor import certificates, cluster, disks, tasks
from corral.cli.doctor.findings import Finding
from corral.config.exposure import check_exposure
from corral.config.settings import ClientSettings, ServerSettings, Settings, SettingsError


async def examine(settings: Settings) -> list[Finding]:
    found = [_exposure(settings), *disks.check_data_dir(settings)]
    tls, about_tls = certificates.check(settings)
    found += about_tls
    if settings.has_tls and tls is None:
        found.append(Finding("reachability", "skipped", "Nothing can be asked without the certificates"))
    elif isinstance(settings, ServerSettings):
        found += await cluster.check_server(settings, tls)
    elif isinstance(settings, ClientSettings):
        found += await cluster.check_node(settings, tls)
    if isinstance(settings, ServerSettings):
        found += disks.check_snapshot_dir(settings)
    elif isinstance(settings, ClientSettings):
        found += [tasks.check_cgroups(settings), tasks.check_cni(settings)]
        found += [await tasks.check_engine(settings), await tasks.check_sandbox(settings)]
    return found


def _exposure(settings: Settings) -> Finding:
    remedy = "Turn on ACLs and TLS, as the guide to a secure cluster shows, or listen on loopback."
    try:
        warning = check_exposure(settings)
    except SettingsError as error:
        return Finding("settings", "failed", str(error), remedy)
    return Finding("settings", "warning", warning, remedy) if warning else Finding("settings", "ok", "Valid")
