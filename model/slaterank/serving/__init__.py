"""From an archive to a running, healthy service.

Start at `service` for `serve`, and at `rollout` for how a release becomes live.
"""
