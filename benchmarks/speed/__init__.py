"""Throughput: against the peers, through each interface, and on a GPU."""
