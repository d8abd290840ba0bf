"""From test predictions to metrics, intervals and verdicts, which `pages` draws.

Start at `scores`.
"""
