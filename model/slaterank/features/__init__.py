"""What features are, wherever they are kept: values go in, and the network's inputs come out.

Start at `encoding`.
"""
