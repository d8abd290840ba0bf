"""History features, Feast views, the offline join, online reads and encoding."""
