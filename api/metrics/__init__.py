"""What a server's `/v1/metrics` holds. Every server tells of itself, and the leader of the cluster too.

Each file declares its metrics and adds their series to a `Scrape`. Names with dots are Nomad's.
"""
