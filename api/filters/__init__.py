"""`?filter=`: the expression language with which Nomad's clients narrow a list."""
