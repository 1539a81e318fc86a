"""Finding and checking an event's fields, the same for topics and files."""
