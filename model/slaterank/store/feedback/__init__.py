"""Live impressions and outcomes: stored durably, then folded into the online features.

Start at `live`.
"""
