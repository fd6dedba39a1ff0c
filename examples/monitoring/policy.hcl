# What Prometheus needs to get every series. With `read-job`, its token can read the jobs' definitions too.
namespace "*" {
  capabilities = ["list-jobs", "read-job"]
}

node {
  policy = "read"
}
