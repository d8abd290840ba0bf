"""What a sample of the files says about their columns, for `slaterank init`."""
