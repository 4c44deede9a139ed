"""Channels, credentials and the tensor codec."""
