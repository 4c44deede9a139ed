"""Rank 0's gRPC server."""
