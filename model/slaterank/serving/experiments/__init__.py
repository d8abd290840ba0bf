"""Live experiments. `steering` changes the record, by which each worker's `splitter` answers.
The `readout` comes of the feedback log's receipts, and the `guard` acts on it."""
