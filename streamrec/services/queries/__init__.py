"""Answers that change nothing: lists on request, and the system's status."""
