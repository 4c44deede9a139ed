"""The U-Nets, the diffusers wrapper and their CPU kernels."""
