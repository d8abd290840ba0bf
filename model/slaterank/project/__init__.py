"""From the user's files to a project folder: a drafted `params.yaml`, and the generated files.

Start at `proposal` for `init`, and at `upgrade` for `setup`.
"""
