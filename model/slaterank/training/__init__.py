"""From an encoded training set to a checkpoint and the exported graphs.

Start at `recipe`, then `fit` and `objectives`.
"""
