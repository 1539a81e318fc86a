"""Events and items as they arrive, from topics and files. No Kafka, no Postgres."""
