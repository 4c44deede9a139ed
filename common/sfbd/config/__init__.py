"""The settings: their schema, the presets, and how a job's defaults are resolved."""
