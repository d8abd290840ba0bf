"""The `serve` section. No DVC stage reads it."""

from slaterank.config.section import Section


class Serve(Section):
    pass
