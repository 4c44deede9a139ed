"""Preconditioning, losses, solvers and augmentation."""
