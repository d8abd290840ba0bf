"""Features in Redis. Start at `online` for reads, and at `rows` for writes."""
