"""The networks: tensors in, tensors out. Start at `network`; the paper's equations are in `sar`."""
