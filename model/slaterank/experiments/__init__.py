"""Comparisons of methods: a training set goes in, and a page of results comes out.

`study` is the paper's offline experiment, and `simulated_test` its online one.
"""
