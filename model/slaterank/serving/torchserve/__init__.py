"""The one place that knows TorchServe.

`archive` builds what it loads, `launch` starts it, `traffic` steers it through `client`, and
`workers` is what runs inside it.
"""
