"""Injects seeded faults into a running system: `make bench-faults`."""
