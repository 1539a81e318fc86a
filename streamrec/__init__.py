"""A streaming recommender: events in from Kafka, fresh top-k lists out."""
