"""The replicated state machine. Nothing here reads a clock, a random source or a socket."""
