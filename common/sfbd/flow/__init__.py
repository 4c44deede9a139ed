"""The γ controller and the refresh schedule, in plain Python."""
