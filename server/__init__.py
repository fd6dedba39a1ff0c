"""A server: Raft, the state it replicates, and the work that only the leader does."""
