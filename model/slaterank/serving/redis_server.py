"""The Redis that `slaterank serve` runs when it is given none."""

from pathlib import Path

from slaterank.serving.processes import HOST, Child, find_program, is_listening


class RedisServer:
    """A Redis on loopback. It saves nothing: all that it holds can be materialized again."""

    def __init__(self, port: int, password: str, folder: Path) -> None:
        self.url = f"redis://:{password}@{HOST}:{port}"
        self._port = port
        self._config = folder / "redis.conf"  # a command line would show the password to all
        self._config.touch(0o600)
        self._config.write_text(f'bind {HOST}\nport {port}\nrequirepass {password}\nsave ""\n')
        self._child = self._start()

    def revive(self) -> bool:
        """Start it again if it has died, and say whether it had."""
        if self._child.alive:
            return False
        self.stop()
        self._child = self._start()
        return True

    def stop(self) -> None:
        self._child.stop()

    def _start(self) -> Child:
        program = find_program("redis-server", "Redis 7 or later")
        child = Child([program, self._config], self._config.with_name("redis.log"))
        child.wait_until(lambda: is_listening(self._port), "Redis")
        return child
