"""Which faults a drill injects, and in what order. Each number is how many there are among 500."""

import random

FAILOVERS = {
    "kill_leader": 10,
    "kill_coordinator": 6,
    "kill_controller": 6,
    "leader_vanishes": 3,
    "restart_kafka": 1,
    "kill_primary": 17,
    "primary_vanishes": 3,
    "kill_standby": 2,
    "restart_postgres": 2,
    "cut_postgres": 14,
    "stall_postgres": 5,
    "cut_kafka": 12,
    "stall_kafka": 4,
}
WORKER_FAULTS = {"kill_worker": 28, "freeze_worker": 8, "add_worker": 4, "remove_worker": 4, "change_slots": 6}
OPERATIONS = {
    "lose_commit": 60,
    "resend": 75,
    "withdraw_items": 30,
    "merge_logins": 55,
    "share_devices": 35,
    "erase_user": 55,
    "import_file": 15,
    "trim_log": 12,
    "rebuild": 3,
    "kill_scheduler": 14,
    "kill_trainer": 3,
    "swap": 4,
    "roll_back": 4,
}
FAULTS = FAILOVERS | WORKER_FAULTS | OPERATIONS
RESTARTS = "restart_kafka", "restart_postgres"  # with nothing to fail over to, they are timed from the servers' return

# What goes on in the background, one job at a time in each lane.
LANES = {
    **dict.fromkeys(
        ["kill_leader", "kill_coordinator", "kill_controller", "leader_vanishes", "restart_kafka"], "kafka"
    ),
    **dict.fromkeys(["kill_primary", "primary_vanishes", "kill_standby", "restart_postgres"], "postgres"),
    **dict.fromkeys(["import_file", "trim_log", "rebuild"], "log"),
    **dict.fromkeys(["kill_scheduler", "kill_trainer", "swap", "roll_back"], "scheduler"),
}
_ROUND = 30


def rounds(count, seed):
    """At least one fault of each kind, in lists that are injected in turn.

    Workers' faults come in bursts, since each costs the group a session timeout, which several can share.
    """
    rng = random.Random(seed)
    pool = [fault for fault, times in FAULTS.items() for _ in range(times - 1)]
    extra = max(0, count - len(FAULTS))
    faults = [*FAULTS, *rng.sample(pool * -(-extra // len(pool)), extra)]
    rng.shuffle(faults)
    faults.sort(key=lambda fault: (fault in WORKER_FAULTS, LANES.get(fault, "")))  # so that dealing spreads them evenly
    number, plan = max(1, len(faults) // _ROUND), []
    hands = [faults[start::number] for start in range(number)]
    quick = [hand for hand in hands if "swap" not in hand][-2:]  # last, so that the end waits for no long retrain
    for dealt in [*(hand for hand in hands if all(hand is not other for other in quick)), *quick]:
        rng.shuffle(dealt)
        plan += [[f for f in dealt if f not in WORKER_FAULTS], [f for f in dealt if f in WORKER_FAULTS]]
    return plan
