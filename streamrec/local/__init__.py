"""Real Kafka and Postgres on loopback, with no Docker."""
