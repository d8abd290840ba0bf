"""A simulated news feed: settings go in, and logs come out. Start at `world`."""
