"""Decoding Kafka records: JSON, Avro and Protobuf."""
