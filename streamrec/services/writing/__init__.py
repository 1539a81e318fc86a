"""Writing events and publishing lists, for every service that does either."""
