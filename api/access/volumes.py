"""Who may do what with host volumes. Each capability implies the lesser ones, as in Nomad."""

from corral.api.access.identity import denied
from corral.api.access.rights import Rights
from corral.config.wording import quoted
from corral.fsm.records.job import Job

VOLUME_DELETERS = ("host-volume-delete", "host-volume-write")
VOLUME_REGISTRARS = ("host-volume-register", "host-volume-write")
VOLUME_CREATORS = ("host-volume-create", *VOLUME_REGISTRARS)
VOLUME_READERS = ("host-volume-read", *VOLUME_CREATORS)


def check_may_mount(rights: Rights, job: Job) -> None:
    """Raises Refused unless the caller may mount each volume that the job asks for."""
    for group in job.task_groups:
        for request in group.volume_requests.values():
            needed = ("mount-readwrite",) if request.writes else ("mount-readonly", "mount-readwrite")
            names = [request.source]
            if request.per_alloc:  # it can be scaled to any index, so a rule about one of them counts too
                named = (each.name for each in rights.grants if each.scope == "host_volume")
                names += (name for name in named if name.startswith(f"{request.source}["))
            for name in names:
                if not rights.allows("host_volume", *needed, name=name):
                    raise denied(f"the job needs {needed[0]} on host volume {quoted(name)}")
