"""The worker: events from Kafka become stored histories and published lists."""
