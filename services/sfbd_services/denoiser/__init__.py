"""The denoiser: turns noisy images into samples of the clean distribution."""
