# Alert rules for corral, as prometheus.yml scrapes it.
#
# The leader's series move to another server with each election. Rules on them drop `instance`, so that an
# election does not start their `for` again.
groups:
  - name: corral-servers
    rules:
      - alert: CorralUnreachable
        expr: up{job="corral"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}"
          description: "Run `corral doctor` on that machine."

      - alert: CorralNoLeader
        expr: max(corral_raft_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The servers have no leader, so nothing is scheduled"
          description: "Tasks run on. Bring back most of the servers."

      - alert: CorralServerUnhealthy
        expr: min(nomad_nomad_autopilot_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A server is down or behind"
          description: "`corral server members` says which."

      - alert: CorralClockSkew
        expr: max by (peer) (abs(corral_peer_clock_offset_seconds) and on (instance) corral_raft_leader == 1) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.peer }} is {{ $value | humanizeDuration }} from the leader's"
          description: "Give all the servers the same time servers."

      - alert: CorralFault
        # The second half is for a counter's first value, in which `increase` sees no rise.
        expr: increase(corral_faults_total[15m]) > 0 or (corral_faults_total unless corral_faults_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "A bug failed a step of {{ $labels.part }} on {{ $labels.instance }}"
          description: "The traceback is in that server's log."

      - alert: CorralSchedulerBehind
        expr: max(nomad_nomad_broker_total_ready) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} evaluations wait for the scheduler"
          description: "It is overloaded, or paused: see `corral operator scheduler get-config`."

      - alert: CorralSnapshotTooOld
        expr: time() - corral_snapshot_last_success_timestamp_seconds > 2 * corral_snapshot_interval_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has missed its scheduled snapshots"
          description: "Its log says why."

      - alert: CorralMetricsWithheld
        expr: max(corral_metrics_withheld) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus does not get all series, so the alerts on jobs and tasks may stay silent"
          description: "Its token is missing, has expired, or lacks the policy in policy.hcl."

  - name: corral-nodes
    rules:
      - alert: CorralNodeDown
        # A node that was drained first is ineligible, and so is taken to be down on purpose.
        expr: max by (node, node_id) (corral_node_status{status=~"down|disconnected", eligibility="eligible"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is down"
          description: "Run `corral doctor client` on it."

      - alert: CorralNodeDiskFilling
        expr: corral_node_data_dir_used_percent > 90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of node {{ $labels.node }} is {{ $value | humanize }}% full"
          description: "When it is nearly full, the node removes logs, and then fails allocations."

  - name: corral-jobs
    rules:
      - alert: CorralJobUnhealthy
        # Batch work is meant to queue, but a service that does is down.
        expr: >
          max by (namespace, exported_job) (
            corral_job_condition{condition=~"failing|degraded|unplaced"}
            or corral_job_condition{condition="queued", type=~"service|system"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.exported_job }} in {{ $labels.namespace }} is failing, or not all of it runs"
          description: "`corral job status` gives the reason."

      - alert: CorralJobRolledBack
        expr: max by (namespace, exported_job) (corral_job_condition{condition="rolled-back"})
        labels: {severity: warning}
        annotations:
          summary: "An update of {{ $labels.exported_job }} in {{ $labels.namespace }} was rolled back"
          description: "`corral job status` gives the cause. This lasts until another version is submitted."

      - alert: CorralBatchJobFailed
        expr: >
          max by (namespace, exported_job) (corral_job_condition{condition="failed"})
          or max by (namespace, exported_job) (corral_job_children{condition="failed"})
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.exported_job }} in {{ $labels.namespace }}, or a run of it, has failed"
          description: "This lasts until what failed is run again, purged or collected."

      - alert: CorralJobQueuedLong
        expr: max by (namespace, exported_job) (corral_job_condition{condition="queued"})
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.exported_job }} in {{ $labels.namespace }} has long found no room"
          description: "`corral job explain` says what it lacks."

      - alert: CorralTaskOutOfMemory
        expr: >
          sum by (namespace, exported_job, task_group, task) (
            increase(nomad_client_allocs_oom_killed[15m]) > 0
            or (nomad_client_allocs_oom_killed > 0 unless nomad_client_allocs_oom_killed offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.exported_job }} was killed for its memory"
          description: "Raise its `memory`."

      - alert: CorralTaskNearMemoryLimit
        expr: >
          max by (namespace, exported_job, task_group, task) (
            nomad_client_allocs_memory_rss
            / (nomad_client_allocs_memory_max_allocated or nomad_client_allocs_memory_allocated)
          ) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.exported_job }} uses {{ $value | humanizePercentage }} of its memory"
          description: "Raise its `memory` before it is killed."
