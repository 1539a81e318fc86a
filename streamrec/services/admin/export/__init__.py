"""Writing out lists, the log, or all that is held on one person, each from one snapshot of the database."""
