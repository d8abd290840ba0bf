"""All that a request touches. It knows no server."""
