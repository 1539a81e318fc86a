"""Faults of the servers and the network. One that leaves a server down returns the function that brings it back."""

import json
import time

from confluent_kafka.admin import AdminClient


class Failovers:
    def __init__(self, servers, fleet, postgres_proxies, kafka_proxies):
        """The proxies are by member, and by broker id."""
        self.kafka, self.postgres = servers
        self.fleet, self.system, self.rng = fleet, fleet.system, fleet.rng
        self.postgres_proxies, self.kafka_proxies = postgres_proxies, kafka_proxies
        self.victim = None

    def aim(self, fault):
        """Find the broker beforehand, so that the fault itself takes no time."""
        roles = {"kill_coordinator": self.coordinator, "kill_controller": self.controller}
        self.victim = self.fleet.until(roles.get(fault, self.leader))

    def admin(self):
        """A new one, which waits on no broker that has died."""
        running = ",".join(node.brokers for node in self.kafka.nodes.values() if node.running)
        return AdminClient({"bootstrap.servers": running, "log_level": 0})

    def leader(self):
        topics = self.admin().list_topics(timeout=5).topics
        topic = topics[self.rng.choice([self.system.topics.events, self.system.topics.recommendations])]
        return max(0, self.rng.choice(list(topic.partitions.values())).leader)

    def coordinator(self):
        admin, group = self.admin(), self.system.settings.group
        return admin.describe_consumer_groups([group], request_timeout=5)[group].result().coordinator.id

    def controller(self):
        """From the nodes' own files, since brokers tell clients of a random one."""
        files = (node.folder / "data/__cluster_metadata-0/quorum-state" for node in self.kafka.nodes.values())
        states = [json.loads(file.read_text()) for file in files]
        return max(0, max((state["leaderEpoch"], state["leaderId"]) for state in states)[1])

    def kill_leader(self):
        self.kafka.nodes[self.victim].kill()
        return self.restore_kafka

    kill_coordinator = kill_controller = kill_leader

    def leader_vanishes(self):
        """As when its machine loses power: no connection is closed or refused."""
        self.kafka_proxies[self.victim].go_silent(for_new_connections=True)
        return self.kill_leader()

    def restart_kafka(self):
        for node in self.kafka.nodes.values():
            node.kill()
        self.kafka.start()
        return self.restore_kafka

    def restore_kafka(self):
        def in_sync():
            topics = self.admin().list_topics(timeout=5).topics.values()
            return all(len(p.isrs) == len(self.kafka.nodes) for topic in topics for p in topic.partitions.values())

        self.kafka.start()
        self.fleet.until(in_sync)

    def kill_primary(self):
        self.postgres.primary.kill()
        time.sleep(self.rng.random() * 2)  # until whatever promotes has noticed
        self.postgres.promote()
        return self.postgres.renew_standby

    def primary_vanishes(self):
        self.postgres_proxies[self.postgres.primary].go_silent(for_new_connections=True)
        return self.kill_primary()

    def kill_standby(self):
        self.postgres.standby.kill()
        time.sleep(self.rng.random() * 2)  # commits wait meanwhile
        self.postgres.release_standby()
        return self.postgres.renew_standby

    def restart_postgres(self):
        primary = self.postgres.primary
        self.rng.choice([primary.kill, primary.kill, primary.stop])()
        primary.start()

    def end_silence(self):
        """So that the next fault is timed by itself."""
        for proxy in *self.kafka_proxies.values(), *self.postgres_proxies.values():
            proxy.take_new_connections()
            proxy.cut(only_silent=True)

    def cut_postgres(self):
        for proxy in self.postgres_proxies.values():
            proxy.cut()

    def stall_postgres(self):
        for proxy in self.postgres_proxies.values():
            proxy.go_silent()

    def cut_kafka(self):
        for proxy in self.kafka_proxies.values():
            proxy.cut()

    def stall_kafka(self):
        for proxy in self.kafka_proxies.values():
            proxy.go_silent()
