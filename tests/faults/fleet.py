"""The workers and the scheduler of a drill, and the faults that befall them."""

import signal
import threading
import time
from contextlib import suppress

import psutil
import psycopg
from confluent_kafka import KafkaException

from streamrec.errors import OutageError

FREEZE_SECONDS = 12  # past the session timeout
WAIT_SECONDS = 240
OUTAGES = OutageError, psycopg.OperationalError, KafkaException


class Fleet:
    """`variables` lead its processes through the proxies."""

    def __init__(self, system, rng, variables):
        self.system, self.rng, self.variables = system, rng, variables
        self.thawing, self.gave_up, self.abandoned = [], 0, False
        self.workers, self.scheduler = [self.spawn("worker"), self.spawn("worker")], self.spawn("scheduler")

    def spawn(self, service):
        return self.system.spawn(service, **self.variables)

    def until(self, holds, seconds=WAIT_SECONDS):
        """Wait through outages for a true result. The main thread supervises meanwhile."""
        deadline, main = time.monotonic() + seconds, threading.current_thread() is threading.main_thread()
        while True:
            if main:
                self.supervise()
            with suppress(*OUTAGES):
                if result := holds():
                    return result
            if time.monotonic() > deadline or (self.abandoned and not main):
                raise TimeoutError(f"{holds.__qualname__} never held")
            time.sleep(0.05 if main else 0.25)

    def persist(self, action):
        return self.until(lambda: [action()])[0]

    def supervise(self):
        """A process started during an outage says so and exits. Start it again, as an orchestrator would."""
        self.workers = [self.revived(worker, "worker") for worker in self.workers]
        self.scheduler = self.revived(self.scheduler, "scheduler")

    def revived(self, process, service):
        if process.poll() is None:
            return process
        self.gave_up += process.returncode != -signal.SIGKILL and _logged(process, f"{service}_started")
        return self.spawn(service)

    def working(self):
        frozen = [worker for worker, timer in self.thawing if timer.is_alive()]
        return [w for w in self.workers if w not in frozen and _logged(w, "worker_started")]

    def await_all_working(self):
        self.until(lambda: self.working() == self.workers)

    def some_worker(self):
        return self.rng.choice(self.until(self.working))

    def kill_worker(self):
        (worker := self.some_worker()).kill()
        worker.wait()

    def freeze_worker(self):
        worker = self.some_worker()
        worker.send_signal(signal.SIGSTOP)
        self.thawing.append((worker, timer := threading.Timer(FREEZE_SECONDS, worker.send_signal, [signal.SIGCONT])))
        timer.start()

    def add_worker(self):
        if len(self.workers) == 3:
            self.remove_worker()
        self.workers.append(self.spawn("worker"))

    def remove_worker(self):
        if len(self.workers) == 2:
            self.add_worker()
        worker = self.some_worker()
        self.workers.remove(worker)
        worker.terminate()

    def kill_scheduler(self):
        scheduler = self.until(lambda: _logged(self.scheduler, "leading") and self.scheduler)
        time.sleep(self.rng.random() * 2)
        scheduler.kill()
        scheduler.wait()

    def kill_trainer(self):
        """Returns whether there was one."""
        with suppress(psutil.Error):
            for child in psutil.Process(self.scheduler.pid).children():
                if "spawn_main" in " ".join(child.cmdline()):
                    time.sleep(self.rng.random() * 2)
                    child.kill()
                    return True
        return False


def _logged(process, event):
    return f'"{event}"' in process.log.read_text()
