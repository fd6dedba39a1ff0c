# A Dask cluster that runs program.py, and ends when that does.
#   corral job run --var python=/opt/venv/bin/python dask.nomad.hcl

variable "python" { default = "python3" } # of the nodes, with `distributed` installed
variable "driver" { default = "exec" }
variable "workers" { default = 2 }

locals {
  own_ip    = "${attr.unique.network.ip-address}"
  scheduler = "tcp://${MASTER_ADDR}:${MASTER_PORT}" # a port of the gang's first member
}

job "dask" {
  type = "batch"
  gang = true

  success_policy { groups = ["head"] }

  group "head" {
    task "scheduler" {
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      driver = var.driver
      config {
        command = var.python
        args = [
          "-m", "dask", "scheduler", "--host", local.scheduler,
          "--no-dashboard", "--dashboard-address", "127.0.0.1:0",
        ]
      }
      resources { memory = 512 }
    }

    task "program" {
      template {
        data        = file("program.py")
        destination = "local/program.py"
      }

      driver = var.driver
      config {
        command = var.python
        args    = ["local/program.py", local.scheduler, "${var.workers}"]
      }
      resources { memory = 512 }
    }
  }

  group "worker" {
    count = var.workers

    task "worker" {
      driver = var.driver
      config {
        command = var.python
        args = [
          "-m", "dask", "worker", local.scheduler, "--host", local.own_ip,
          "--nthreads", "1", "--memory-limit", "${NOMAD_MEMORY_LIMIT}MiB", "--local-directory", "local",
          "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0",
        ]
      }
      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
