"""The simulated news feed."""
