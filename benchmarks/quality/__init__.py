"""Train each method and the oracle on the same images, and score them. See docs/quality.md."""
