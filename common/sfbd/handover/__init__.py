"""The hand-over: a folder of samples, with the model and the evidence that they may be shared."""
