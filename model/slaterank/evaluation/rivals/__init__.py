"""What a team could rank by without slaterank, on the same test rows. Start at `contest`."""
