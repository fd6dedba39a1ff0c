from corral.server.raft.consensus import Consensus
from corral.server.raft.messages import Hello
from support.cluster import ADDRESSES, Cluster
from support.virtual_time import virtual_time


@virtual_time
async def test_a_new_cluster_elects_a_leader_though_every_first_hello_is_lost(monkeypatch):
    receive, lost = Consensus.receive, set()

    def lose_the_first(consensus, peer, message):
        if isinstance(message, Hello) and (consensus, peer) not in lost:
            lost.add((consensus, peer))
        else:
            receive(consensus, peer, message)

    monkeypatch.setattr(Consensus, "receive", lose_the_first)

    async with Cluster() as cluster:
        assert cluster.leader is not None
        assert len(lost) == len(ADDRESSES) * (len(ADDRESSES) - 1)
