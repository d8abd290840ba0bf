"""Readers, data sets, checks and splits."""
