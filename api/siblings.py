"""Where the cluster's other servers serve HTTP."""

import re

from corral.api.call import Call

_NAMEABLE_HOST = re.compile(r"[A-Za-z0-9.-]+")  # a Content-Security-Policy cannot name an IPv6 address


async def sibling_urls(call: Call) -> list[str]:
    """Lists the origins of the other servers that answer now."""
    others = (peer for peer in await call.server.membership.peers() if peer.address != call.server.address)
    return [
        http.url_with(tls=call.access.tls is not None)
        for http in filter(None, (peer.http_address for peer in others))
        if _NAMEABLE_HOST.fullmatch(http.host)
    ]
