"""What producers and operators do during a drill. One that takes long returns the function that does the work."""

import json
import time

from streamrec.broker.publisher import Publisher
from streamrec.errors import NotFoundError
from streamrec.events.files.tally import Tally
from streamrec.progress import no_progress
from streamrec.services.admin import versions
from streamrec.services.admin.erase import erase
from streamrec.services.admin.importer import import_file
from streamrec.services.admin.rebuild import rebuild
from streamrec.services.scheduler.retention import Retention
from tests.faults.reference import GENRES
from tests.logs import alias

RETRAIN_SECONDS = 900  # a trainer gives way to everything else, and the drill keeps the cores busy


def slot_settings(rng):
    rules = {"list_length": rng.randint(4, 6), "max_per": {"genre": rng.randint(2, 3)}}
    return rules | {"where": {"genre": {"not": [rng.choice(GENRES)]}}}


class Operations:
    def __init__(self, fleet, traffic, postgres, proxies):
        self.fleet, self.traffic, self.postgres, self.proxies = fleet, traffic, postgres, proxies
        self.system, self.rng, self.reference = fleet.system, fleet.rng, traffic.reference

    def resend(self):
        for user, value in self.traffic.earlier_records(1000):
            self.traffic.produce(user, value)

    def lose_commit(self):
        proxy = self.proxies[self.postgres.primary]
        lost = proxy.commits_lost()
        proxy.lose_next_commit()
        self.fleet.until(lambda: self.traffic.send_new(10) or proxy.commits_lost() > lost)

    def withdraw_items(self):
        """And bring back half of those withdrawn before."""
        withdrawn = self.reference.withdrawn
        changes = dict.fromkeys(self.rng.sample(sorted(withdrawn), len(withdrawn) // 2), True)
        for item, available in (changes | {self.traffic.some_item(): False for _ in range(20)}).items():
            self.traffic.send_item({"item_id": item, "available": available})
            (withdrawn.discard if available else withdrawn.add)(item)

    def change_slots(self):
        """The other workers follow the one that starts last."""
        self.system.configure(ranking=slot_settings(self.rng))
        self.fleet.add_worker()

    def merge_logins(self):
        for user in (self.traffic.some_user() for _ in range(200)):
            self.traffic.log_in(user, f"{user}-device{self.rng.randrange(3)}")

    def share_devices(self):
        """Aliases that would join two accounts. They conflict with stored ones, so that which wins is known."""
        query = "SELECT previous_id, user_id FROM aliases ORDER BY random() LIMIT 100"
        for device, account in self.fleet.until(lambda: self.system.sql(query)):
            other = f"u{self.rng.randrange(self.traffic.users)}"
            conflicts = alias(other, device), alias(other, account), alias(device, other)
            self.traffic.produce_and_keep(self.rng.choice(conflicts))

    def erase_user(self):
        user = f"u{self.rng.randrange(self.traffic.users // 4)}"
        devices, query = self.reference.devices_of(user), "SELECT previous_id FROM aliases WHERE user_id = %s"
        # A device whose alias is still on its way would rightly be spared.
        self.fleet.until(lambda: {device for (device,) in self.system.sql(query, user)} >= set(devices))
        named = self.rng.choice([user, *devices])
        self.fleet.persist(lambda: erase(self.system.deployment, Publisher(self.system.settings), named))
        self.reference.erase(user)
        if self.rng.random() < 0.5:  # they come back
            self.traffic.send_one(user, "i0", time.time_ns() // 1000, after_erasure=True)

    def import_file(self):
        """New events, and some that were sent on the topics."""
        traffic, system = self.traffic, self.system
        new = [traffic.new_event(traffic.some_user(), traffic.some_item()) for _ in range(2000)]
        path = system.write(new + [json.loads(value) for _, value in traffic.earlier_records(500)])
        source = system.settings.source(None)
        return lambda: self.fleet.persist(
            lambda: import_file(system.deployment, path, source, Tally(None), no_progress)
        )

    def trim_log(self):
        """Beside the scheduler's own passes, which come at each start and retrain."""
        return lambda: self.fleet.persist(lambda: Retention(self.system.deployment).expire())

    def rebuild(self):
        return lambda: self.fleet.persist(lambda: rebuild(self.system.deployment, no_progress))

    def kill_scheduler(self):
        return self.fleet.kill_scheduler

    def kill_trainer(self):
        def killed():
            if not self.system.sql("SELECT 1 FROM retrains WHERE finished_at IS NULL"):
                versions.request_retrain(self.system.deployment)
            return self.fleet.kill_trainer()

        return lambda: self.fleet.until(killed)

    def swap(self):
        def went_live():
            versions.unpin(self.system.deployment)
            job = versions.request_retrain(self.system.deployment, force=True)
            query = "SELECT status FROM retrains WHERE id = %s AND finished_at IS NOT NULL"
            return self.fleet.until(lambda: self.system.sql(query, job.id), RETRAIN_SECONDS) == [("live",)]

        return lambda: self.fleet.until(went_live, RETRAIN_SECONDS)

    def roll_back(self):
        def rolled_back():
            try:
                return versions.rollback(self.system.deployment)
            except NotFoundError:
                return self.swap()() and False

        return lambda: self.fleet.until(rolled_back, RETRAIN_SECONDS)
