"""The audit log: who did what to which object. `entries` decides what a line says, and `log` writes it."""
