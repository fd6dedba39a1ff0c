# A Ray cluster that runs program.py, and ends when that does.
#   corral job run --var python=/opt/venv/bin/python ray.nomad.hcl

variable "python" { default = "python3" } # of the nodes, with `ray` installed
variable "driver" { default = "exec" }
variable "workers" { default = 2 }

locals {
  head = "${MASTER_ADDR}:${MASTER_PORT}" # a port of the gang's first member

  # Members prove themselves to each other with this. Whoever may read the job sees it.
  token = uuidv4()

  # Ray is told the node's address, which it would otherwise guess. Port 0 lets members share a node.
  start = join(" ", [
    "${var.python} -m ray.scripts.scripts start --disable-usage-stats",
    "--node-ip-address ${attr.unique.network.ip-address} --object-store-memory 100000000",
    "--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0",
  ])
}

job "ray" {
  type = "batch"
  gang = true

  success_policy { groups = ["head"] }

  group "head" {
    task "program" {
      template {
        data        = file("program.py")
        destination = "local/program.py"
      }

      # Without this file in HOME, Ray calls the clouds' metadata services even with usage stats off.
      template {
        data        = "{}"
        destination = "local/ray_bootstrap_config.yaml"
      }

      env {
        HOME           = "${NOMAD_TASK_DIR}"
        RAY_AUTH_MODE  = "token"
        RAY_AUTH_TOKEN = local.token

        RAY_USAGE_STATS_REPORT_URL = "off" # or it reports that they are off
      }

      driver = var.driver
      config {
        command = "/bin/sh"
        args = ["-ec", <<-EOT
          ${local.start} --head --port $MASTER_PORT --num-cpus 0 --include-dashboard false >&2
          exec ${var.python} local/program.py ${local.head} ${var.workers}
          EOT
        ]
      }
      resources { memory = 2048 }
    }
  }

  group "worker" {
    count = var.workers

    task "worker" {
      env {
        RAY_AUTH_MODE  = "token"
        RAY_AUTH_TOKEN = local.token
      }

      driver = var.driver
      config {
        command = "/bin/sh"
        args    = ["-c", "exec ${local.start} --address ${local.head} --num-cpus 1 --block"]
      }
      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
