"""Feast and Redis: impressions and profiles go in, and features as of a time come out.

`compute` writes the views, `join` reads them for training, and `materialize` copies them to Redis.
"""
