"""The HTTP API, in Nomad's shapes."""
