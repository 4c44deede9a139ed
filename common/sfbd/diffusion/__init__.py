"""Networks, preconditioning, losses, augmentation and solvers."""
