# The manual as a site. `make docs` builds it into site/, and `.venv/bin/mkdocs serve` previews it.
site_name: corral
site_description: A Raft-replicated workload scheduler that speaks Nomad's API

theme:
  name: mkdocs
  highlightjs: false  # it would be fetched from another host
  navigation_depth: 3

# So that the site also reads from disk, with no web server.
use_directory_urls: false

exclude_docs: |
  *.py
  __pycache__/

# Any of these warnings fails the build.
strict: true
validation:
  nav:
    omitted_files: warn
    not_found: warn
    absolute_links: warn
  links:
    not_found: warn
    anchors: warn
    absolute_links: warn
    unrecognized_links: warn

nav:
  - Home: index.md
  - Running jobs:
      - guide/tutorial.md
      - guide/cli.md
      - guide/job-files.md
      - guide/deployments.md
      - guide/slurm.md
      - guide/batch.md
      - guide/operations.md
      - guide/volumes.md
      - guide/networks.md
      - guide/exec.md
      - guide/disconnects.md
      - guide/numa.md
      - guide/isolation.md
      - guide/containers.md
      - guide/templates.md
      - guide/artifacts.md
      - guide/variables-and-services.md
      - guide/identities.md
      - guide/vault.md
      - guide/consul.md
      - guide/events.md
      - guide/python-client.md
      - guide/web-page.md
      - guide/metric-sets.md
  - Running a cluster:
      - guide/configuration.md
      - guide/secure-cluster.md
      - guide/stack.md
      - guide/sharing.md
      - guide/acl.md
      - guide/single-sign-on.md
      - guide/tls.md
      - guide/secrets.md
      - guide/servers.md
      - guide/monitoring.md
      - guide/backups.md
      - guide/upgrades.md
      - guide/moving-from-nomad.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/settings.md
      - reference/drivers.md
      - reference/job-fields.md
      - reference/job-language.md
      - reference/template-language.md
      - reference/scheduling.md
      - reference/numa.md
      - reference/agent.md
      - reference/docker.md
      - reference/api.md
      - reference/event-stream.md
      - reference/python-client.md
      - reference/metric-sets.md
      - reference/metrics.md
      - reference/nomad-compatibility.md
      - reference/conditions.md
      - reference/guarantees.md
      - reference/performance.md
  - Internals:
      - internals/architecture.md
      - internals/raft.md
      - internals/scheduler.md
      - internals/queue.md
      - internals/node-agent.md
      - internals/web-page.md
      - internals/simulation.md
      - internals/chaos.md
