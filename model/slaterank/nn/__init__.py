"""The networks. They know tensors only."""
