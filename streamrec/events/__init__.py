"""Parses and validates events and items from topics and files. Uses neither Kafka nor Postgres."""
