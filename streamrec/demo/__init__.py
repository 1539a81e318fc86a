"""The simulator and its live view."""
