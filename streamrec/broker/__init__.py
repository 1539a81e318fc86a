"""Kafka. All use of its client lives here."""
