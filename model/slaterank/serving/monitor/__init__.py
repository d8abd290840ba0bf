"""Monitoring of the model.

Ranking workers count their `inputs` into Redis. The feedback worker holds the log's receipts
against its `outcomes`. Each leaves its part of a `summary`.
"""
