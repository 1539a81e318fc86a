"""Which aliases link a device to an account. Two accounts are never joined."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

# Why an alias is dropped.
KNOWN = "alias already stored"
TO_ITSELF = "alias of an id to itself"
OF_ACCOUNT = "alias of an account"
OF_TAKEN_DEVICE = "alias of another account's device"
TO_DEVICE = "alias to a device"
TOO_MANY = "alias past max_devices_per_user"


@dataclass
class Links:
    """Need hold only what concerns the ids that will be added."""

    most_devices: int
    accounts: dict[str, str] = field(default_factory=dict)  # by device
    devices: Counter[str] = field(default_factory=Counter)  # by account

    def add(self, previous_id: str, user_id: str) -> str | None:
        """Link the two, or say why not."""
        if previous_id == user_id:
            return TO_ITSELF
        if previous_id in self.accounts:
            return KNOWN if self.accounts[previous_id] == user_id else OF_TAKEN_DEVICE
        if self.devices[previous_id]:
            return OF_ACCOUNT
        if user_id in self.accounts:
            return TO_DEVICE
        if self.devices[user_id] >= self.most_devices:
            return TOO_MANY
        self.accounts[previous_id] = user_id
        self.devices[user_id] += 1
        return None

    def add_all(self, aliases: pl.DataFrame) -> Counter[str]:
        """Add rows of ALIAS_COLUMNS in order. Returns those dropped, by cause."""
        return Counter(filter(None, map(self.add, aliases["previous_id"], aliases["user_id"], strict=True)))

    def under_accounts(self, events: pl.DataFrame) -> pl.DataFrame:
        """The events, with each device's id replaced by its account's."""
        return events.with_columns(pl.col("user_id").replace(self.accounts)) if self.accounts else events

    def copy(self) -> Links:
        return Links(self.most_devices, self.accounts.copy(), self.devices.copy())
