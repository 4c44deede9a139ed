"""Where the classes of image files are found: in tables, sidecar files and folder names."""
