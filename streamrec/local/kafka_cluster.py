"""Three Kafka nodes on loopback, each a broker and a member of the controller quorum."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from streamrec.local.kafka import SINGLE_NODE, LocalKafka, brokers_known_to, new_cluster_id
from streamrec.local.server import HOST, claimed, keeping_data, remembered_port
from streamrec.progress import Progress

Relay = Callable[[int], int]
"""Given a broker's port, returns the port of a proxy in front of it."""

_NODES = 1, 2, 3
_REPLICATED: dict[str, object] = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,RELAYED:PLAINTEXT",
}


class _Node(LocalKafka):
    def __init__(self, folder: Path, cluster_id: str, progress: Progress, properties: dict[str, object]) -> None:
        super().__init__(folder, cluster_id=cluster_id, progress=progress)
        self.name, self._properties = f"Kafka {properties['node.id']}", properties

    def _set_up(self) -> None:
        self._configure(SINGLE_NODE | _REPLICATED | self._properties)

    def _answers(self) -> bool:
        """Topics are created for the brokers that are known at the time, so it has to know all."""
        return brokers_known_to(self.brokers) == len(_NODES)


class KafkaCluster:
    """Runs until `stack` closes. It works while two nodes do.

    With `relay`, clients that begin at `relayed_brokers` reach every broker through its proxy.
    """

    def __init__(self, folder: Path, stack: ExitStack, progress: Progress, relay: Relay | None = None) -> None:
        def address(use: str, node: int) -> str:
            return f"{HOST}:{ports[use, node]}"

        uses = ["plaintext", "controller", *(["relayed"] if relay else [])]
        with keeping_data("Kafka", folder):
            stack.enter_context(claimed("Kafka", folder))
            ports = {(use, node): remembered_port(folder, f"{use}-{node}") for use in uses for node in _NODES}
            if not (id_file := folder / "cluster-id").exists():
                id_file.write_text(new_cluster_id())
        relayed = {node: f"{HOST}:{relay(ports['relayed', node])}" for node in _NODES} if relay else {}
        self.nodes: dict[int, LocalKafka] = {}
        """By broker id."""
        for node in _NODES:
            advertised = f"PLAINTEXT://{address('plaintext', node)}" + (f",RELAYED://{relayed[node]}" if relay else "")
            properties: dict[str, object] = {
                "node.id": node,
                "controller.quorum.voters": ",".join(f"{each}@{address('controller', each)}" for each in _NODES),
                "listeners": ",".join(f"{use.upper()}://{address(use, node)}" for use in uses),
                "advertised.listeners": advertised,
            }
            self.nodes[node] = server = _Node(folder / f"{node}", id_file.read_text(), progress, properties)
            server.brokers = address("plaintext", node)
            server.prepare(stack)
            stack.callback(server.kill)  # the last to shut down cleanly would wait for a quorum that has gone
        self.brokers = ",".join(server.brokers for server in self.nodes.values())
        self.relayed_brokers = ",".join(relayed.values())
        self.start()

    def start(self) -> None:
        """Start the nodes that are down, all at once, since none answers without a quorum."""
        for server in self.nodes.values():
            server.launch()
        for server in self.nodes.values():
            server.await_answer()
