"""Commands: parse, call a service, present."""
