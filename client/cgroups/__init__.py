"""How the kernel holds tasks to their cores and memory, and what is left of that without cgroups."""
