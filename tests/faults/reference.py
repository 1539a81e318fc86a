"""What the records that a drill has sent must add up to, worked out with none of streamrec's code."""

from collections import Counter, defaultdict

WEIGHTS = {"click": 1, "like": 3, "purchase": 5, "dislike": -5}
ITEMS, GENRES = 2000, ["folk", "jazz", "pop", "rock", "soul"]


def genre_of(item):
    return GENRES[int(item[1:]) % len(GENRES)]


class Reference:
    """Tell it of each distinct record once. Only the first alias of a device may be told of."""

    def __init__(self, kept_from):
        """Events before `kept_from`, in µs, will have expired when the drill is judged."""
        self.kept_from, self.expired = kept_from, set()  # the senders of those
        self.vectors = defaultdict(dict)  # user, item, [strength, last seen]
        self.counts = Counter()
        self.accounts = {}  # by device
        self.erased, self.withdrawn = set(), set()

    def event(self, sender, item, kind, at, after_erasure=False):
        if at < self.kept_from:
            self.expired.add(sender)
        elif after_erasure or sender not in self.erased:
            user = self.accounts.get(sender, sender)
            self.counts[user] += 1
            self._add(user, item, 1000 * WEIGHTS[kind], at)

    def alias(self, device, account):
        if self.erased.isdisjoint([device, account]):
            self.accounts[device] = account
            if device in self.counts:
                self.counts[account] += self.counts.pop(device)
                for item, entry in self.vectors.pop(device).items():
                    self._add(account, item, *entry)

    def devices_of(self, user):
        return [device for device, account in self.accounts.items() if account == user]

    def left_with_nothing(self):
        """Users all of whose events have expired."""
        return self.expired - self.counts.keys() - self.accounts.keys() - self.erased

    def erase(self, user):
        for each in user, *self.devices_of(user):
            self.erased.add(each)
            for known in self.accounts, self.counts, self.vectors:
                known.pop(each, None)

    def keeps_rules(self, user, items, rules, repeats):
        """`rules` is the table `[ranking]`. Dislikes shorten a list of `repeats`, so its length is left to `verify`."""
        had, cap, genres = self.vectors[user], rules["max_per"]["genre"], Counter(map(genre_of, items))

        def is_allowed(item):
            barred = item in self.withdrawn or genre_of(item) in rules["where"]["genre"]["not"]
            return not barred and (item in had) == repeats

        def has_room_for_more():
            others = (item for number in range(ITEMS) if (item := f"i{number}") not in items)
            return any(is_allowed(item) and genres[genre_of(item)] < cap for item in others)

        return (
            all(map(is_allowed, items))
            and len(set(items)) == len(items) <= rules["list_length"]
            and max(genres.values(), default=0) <= cap
            and (repeats or len(items) == rules["list_length"] or not has_room_for_more())
        )

    def _add(self, user, item, strength, at):
        entry = self.vectors[user].setdefault(item, [0, 0])
        entry[:] = entry[0] + strength, max(entry[1], at)

    def faults_in(self, system):
        """Events lost and doubled, users whose vector is wrong, and links that are missing or too many."""
        sql = system.sql
        logged = Counter(dict(sql("SELECT id, count(*) FROM events LEFT JOIN users ON key = user_key GROUP BY id")))
        names = dict(sql("SELECT key, id FROM items"))
        wrong = set(self.counts)
        histories = system.histories()
        for user, count in sql("SELECT id, event_count FROM users"):
            entries = histories[user][["item", "strength", "last_seen"]].tolist()
            stored = {names[item]: [strength, at] for item, strength, at in entries}
            (wrong.discard if (count, stored) == (self.counts[user], self.vectors.get(user)) else wrong.add)(user)
        return {
            "lost": (self.counts - logged).total(),
            "doubled": (logged - self.counts).total(),
            "wrong vectors": len(wrong),
            "wrong links": len(self.accounts.items() ^ set(sql("SELECT previous_id, user_id FROM aliases"))),
        }
