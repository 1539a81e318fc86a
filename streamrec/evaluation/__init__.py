"""Judging lists: metrics, replay and tuning."""
