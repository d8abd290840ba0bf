"""The archive, and starting and steering TorchServe and Redis."""
