"""Postgres. All SQL lives here."""
