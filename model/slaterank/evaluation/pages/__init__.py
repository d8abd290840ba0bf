"""Self-contained HTML pages. Start at `report`; `writing` has what all pages share."""
