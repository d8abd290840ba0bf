"""From bytes to tables of text, and from text to values. Start at `formats`, then `values`."""
