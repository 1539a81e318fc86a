"""No path loads more histories at once than the limit allows. `benchmarks/long_histories.py` measures the bytes."""

from streamrec.progress import no_progress
from streamrec.services.admin.rebuild import rebuild
from streamrec.services.queries.status import read_status
from streamrec.services.writing import histories
from tests.logs import START, click, counts

USERS, ITEMS, LIMIT = 30, 100, 500


def test_users_with_long_histories_are_handled_some_at_a_time(system, monkeypatch):
    held, load, add_events = [], histories.users.from_stored, histories.add_events

    def counted_load(blobs):
        held.append(len((found := load(blobs)).entries))
        return found

    def counted_add(rows, *arguments):
        changed = add_events(rows, *arguments)
        held.append(len(rows.history.entries))
        return changed

    def within_the_limit():
        most, held[:] = max(held), []
        return ITEMS < most <= LIMIT + 2 * ITEMS

    old = [click(f"u{user}", f"i{user + n}", timestamp=START + n) for user in range(USERS) for n in range(ITEMS)]
    imported, sent = ([click(f"u{user}", item, timestamp=START) for user in range(USERS)] for item in "ab")
    system.load(old)
    version = system.train()
    monkeypatch.setattr(histories, "MOST_ENTRIES", LIMIT)
    monkeypatch.setattr(histories.users, "from_stored", counted_load)
    monkeypatch.setattr(histories, "add_events", counted_add)

    assert system.load(imported) == {"logged": USERS} and within_the_limit()
    system.send([*sent, b"not JSON"])
    system.worker()
    system.await_lists(counts(old, imported, sent), version)
    assert within_the_limit()
    system.await_lists(counts(old, imported, sent), system.train())
    system.stop_threads()
    assert within_the_limit()
    assert system.differences() == [] and within_the_limit()
    system.configure(events={"weights": {"click": 2}})
    assert rebuild(system.deployment, no_progress) == USERS and within_the_limit()
    status = read_status(system.deployment)
    assert (status.events, status.dead_letters, len(system.dead_letters())) == (USERS * (ITEMS + 2), 1, 1)
