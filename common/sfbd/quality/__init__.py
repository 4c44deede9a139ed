"""Features, distances between image sets, and memorisation."""
