"""Finds each image's class and person, and which images to read, in tables and folder names."""
