"""Races and faults, on real services. See docs/reliability.md."""
