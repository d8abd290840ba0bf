"""The commands that start, ask and steer the service."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slaterank.errors import SlaterankError
from slaterank.folder import Project

if TYPE_CHECKING:
    from slaterank.serving.rollout import Rollout
    from slaterank.serving.state import State

app = typer.Typer()

BUSY = "Another deploy or rollback is under way: wait for it to end."
STATUS_SECONDS = 0.5


@app.command(epilog="Example: slaterank serve --port 9000")
def serve(
    port: Annotated[
        int, typer.Option(min=1, max=65526, help="The first of the ten ports that it takes.")
    ] = 8080,
    host: Annotated[
        str | None,
        typer.Option(help="The address to listen on, such as 0.0.0.0. [default: loopback]"),
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Print one user's ranking, then stop.")
    ] = False,
) -> None:
    """Run Redis and TorchServe with the live release, until Ctrl-C.

    A new archive in dist/ takes its place if it passes the checks of `deploy`.
    With SLATERANK_REDIS_URL set, that Redis is used and none is started.
    With SLATERANK_TOKEN set, that is the key. On SIGTERM it first finishes its requests.
    """
    from slaterank.config import load_serve
    from slaterank.serving.service import run_service, sample_request

    project = Project(Path.cwd())
    settings = load_serve(project.params_file)
    _unwind_on_signals(0)
    typer.echo("Starting the service...", err=True)
    with run_service(project, settings, port, host) as service:
        for note in service.notes:
            typer.echo(note, err=True)
        address = f"{service.address}/predictions/slaterank"
        typer.echo(f"Version {service.version} is ready at {address}")
        request = sample_request(project)
        if once:
            typer.echo(f"POST {json.dumps(request)}")
            _print_ranking(service.torchserve.predict(request))
            return
        typer.echo(f"Try, in another terminal: slaterank rank {shlex.quote(request['user_id'])}")
        signal.signal(signal.SIGTERM, _terminate)
        try:
            for event in service.supervisor.watch():
                typer.echo(event, err=True)
        except _Terminated:
            service.drain()


@app.command(epilog='Example: curl -H "Authorization: Bearer $(slaterank token)" ...')
def token(
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Replace the inference and management keys first.")
    ] = False,
) -> None:
    """Print the token that requests to the service must carry."""
    from slaterank.serving.state import TOKEN_VARIABLE

    if fixed := os.environ.get(TOKEN_VARIABLE):
        if rotate:
            raise SlaterankError(f"{TOKEN_VARIABLE} fixes the key: change it, and start again.")
        return typer.echo(fixed)
    torchserve = _state().torchserve()
    if rotate:
        torchserve.rotate_keys()
    return typer.echo(torchserve.key("inference"))


@app.command(epilog="""Example: slaterank rank u17 a b c --context '{"device": "phone"}'""")
def rank(
    user: Annotated[str, typer.Argument(help="The user's id, or '' for a visitor.")],
    items: Annotated[
        list[str] | None, typer.Argument(help="The candidates. By default, the whole catalogue.")
    ] = None,
    context: Annotated[str, typer.Option(help="Context features, as a JSON object.")] = "{}",
    candidate: Annotated[str, typer.Option(help="Candidate features, as JSON lists.")] = "{}",
    session: Annotated[str | None, typer.Option(help="A visitor's session.")] = None,
    time: Annotated[str | None, typer.Option(help="The moment of the request.")] = None,
    top_k: Annotated[int, typer.Option(help="How many items to return.")] = 50,
    slate_size: Annotated[int | None, typer.Option(help="Re-rank into a slate this long.")] = None,
    max_per_category: Annotated[
        int | None, typer.Option(help="The most items of one category in that slate.")
    ] = None,
    rules: Annotated[str, typer.Option(help="Rules and `weights`, as a JSON object.")] = "{}",
    explain: Annotated[bool, typer.Option("--explain", help="Give each item's reasons.")] = False,
) -> None:
    """Ask the running service for a ranking, and print its answer as JSON."""
    request: dict[str, object] = {"user_id": user, "session_id": session, "time": time}
    request["item_ids"] = items or None
    try:
        request |= {"context": json.loads(context), "candidate": json.loads(candidate)}
        request |= {"explain": explain, **json.loads(rules)}
    except ValueError, TypeError:
        raise SlaterankError(
            'Write --context, --candidate and --rules as JSON, such as {"device": "phone"}.'
        ) from None
    request |= {"top_k": top_k, "slate_size": slate_size, "max_per_category": max_per_category}
    _print_ranking(_state().torchserve().predict(request))


@app.command(epilog="Example: dvc repro && slaterank deploy")
def deploy(
    archive: Annotated[
        Path | None, typer.Argument(help="By default, dist/slaterank.mar.", show_default=False)
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Deploy without comparing with the live model.")
    ] = False,
    share: Annotated[
        float | None,
        typer.Option(min=0.001, max=1, help="Give it only this share of users, as an experiment."),
    ] = None,
) -> None:
    """Move the running service to a new archive, with no failed request.

    An archive that does not load, answer and find its features takes no traffic. Nor does a
    model that is clearly worse than the live one on held-out slates.
    """
    from slaterank.serving.experiments import steering

    with open_rollout() as rollout:
        archive, is_running = archive or rollout.project.archive, rollout.releases.read().running
        if share and is_running:
            steering.set_share(rollout, share)
            notes = [f"The running experiment's treatment now has {share:.1%} of users."]
        elif share:
            notes = [
                *steering.start(rollout, archive, share, force=force),
                f"It has {share:.1%} of users.",
            ]
        else:
            notes = rollout.deploy(archive, force=force)
            live = (
                f"Version {rollout.traffic.version} is live, with the project's current features."
            )
            notes += [live] * (not is_running)
        typer.echo("\n".join(notes))


@app.command(epilog="Example: slaterank rollback")
def rollback() -> None:
    """Move the running service back to the version before the live one."""
    with open_rollout() as rollout:
        typer.echo(f"Version {rollout.roll_back()} is live again.")


@app.command(epilog="Example: slaterank status || echo unwell")
def status() -> None:
    """Show the service's parts and how the model fares. Exit with 1 if a part is unwell."""
    from slaterank.serving.health import examine
    from slaterank.serving.releases import Releases

    state = _state()
    torchserve, record = state.torchserve(STATUS_SECONDS), Releases(state.project).read()
    health = examine(torchserve, state.redis_url(), record, STATUS_SECONDS)
    troubles = [("warning", w) for w in health.warnings] + [("problem", p) for p in health.problems]
    for name, value in [*health.facts.items(), *troubles]:
        typer.echo(f"{name:<10}{value}")
    raise typer.Exit(1 if health.problems else 0)


@contextmanager
def open_rollout() -> Iterator[Rollout]:
    from slaterank.config import load_serve

    state = _state()
    torchserve, redis_url = state.torchserve(), state.redis_url()
    settings = load_serve(state.project.params_file)

    from slaterank.serving.rollout import Rollout
    from slaterank.serving.service import worker_count
    from slaterank.serving.torchserve.client import FEEDBACK
    from slaterank.serving.torchserve.traffic import Traffic

    _unwind_on_signals(1)
    traffic = Traffic(torchserve, worker_count(settings), settings.default_rules.filter or ())
    with state.exclusively("deploy", BUSY), state.rolling_out():
        yield Rollout(state.project, traffic, redis_url, settings.tolerance, settings.default_rules)
        traffic.wait_for_workers(FEEDBACK)
    for other in state.replicas():
        if other != state:
            other.wait_for(str(traffic.version))
            typer.echo(f"The replica {other.replica or 'with no name'} has followed.")


def _state() -> State:
    from slaterank.serving.state import State

    state = State(Project(Path.cwd()))
    return state if state.replica or state.is_serving else next(iter(state.replicas()), state)


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> None:
    _unwind_on_signals(0)  # a second one does not wait
    raise _Terminated


def _unwind_on_signals(code: int) -> None:
    """End by an exception, so that what was begun is undone. `nohup` keeps its effect."""
    signal.signal(signal.SIGINT, lambda *_: sys.exit(code))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(code))
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(code))


def _print_ranking(answer: dict[str, list[object]]) -> None:
    """JSON with one item to a line."""
    items = ",".join(f"\n  {json.dumps(item)}" for item in answer.pop("items"))
    typer.echo(f'{json.dumps(answer)[:-1]}, "items": [{items}\n]}}')
