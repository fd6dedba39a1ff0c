"""What the web page needs and Nomad's routes would give only by sending everything.

None blocks. Whatever grows with the cluster is gone through in slices, between which other work runs.
"""
