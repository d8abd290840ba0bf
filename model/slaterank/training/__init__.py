"""Batches, objectives, the fit loop and tuning."""
