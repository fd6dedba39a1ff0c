"""`corral namespace ...`"""

from corral.cli.nouns.catalog import catalog

namespace = catalog(
    "namespace",
    summary="Keep teams' jobs and variables apart.",
    noun="namespace",
    every="/v1/namespaces",
    one="/v1/namespace",
    show="status",
)
