"""The trainer: owns the model, the flow and the checkpoints, and hosts the gRPC services."""
