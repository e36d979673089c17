"""Timelines of events at several hospitals, on a simulated clock."""
