"""From a sample of the user's files, a first `params.yaml`. Start at `draft`."""
