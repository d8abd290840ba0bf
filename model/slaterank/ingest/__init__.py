"""From the user's files to one table of impressions and two of attributes.

Start at `build`. `files` turns bytes into typed tables, and `checks` says what is wrong with them.
"""
