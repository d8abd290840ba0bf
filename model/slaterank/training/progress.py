"""What long runs show while they work."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track

from slaterank.training.batches import Batch
from slaterank.training.records import Epoch, Trial

console = Console(stderr=True, highlight=False, markup=False)


def with_bar(batches: Iterable[Batch], steps: int) -> Iterable[Batch]:
    hidden = not console.is_terminal
    return track(batches, "training", steps, console=console, transient=True, disable=hidden)


def show_epoch(epoch: Epoch) -> None:
    console.print(
        f"epoch {epoch.epoch}: loss {epoch.train_loss:.4f}, "
        f"validation score {epoch.valid_score:.4f}, {epoch.seconds:.1f} s"
    )


def show_trial(trial: Trial) -> None:
    score = "none" if trial.valid_score is None else f"{trial.valid_score:.4f}"
    console.print(
        f"trial {trial.number + 1}: validation score {score}, {trial.state}, {trial.seconds:.0f} s"
    )
