"""Runs tasks in containers, through the Engine API that Docker and podman offer."""
