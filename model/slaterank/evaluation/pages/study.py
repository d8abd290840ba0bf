"""The result of `slaterank study`: the paper's tables 2 and 3, its figure 3, and a control."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import msgspec
from matplotlib.axes import Axes
from rich import box
from rich.table import Table

from slaterank.config.schema import TaskKind
from slaterank.evaluation import numbers
from slaterank.evaluation.effects import Effect, paired
from slaterank.evaluation.pages import charts, writing
from slaterank.evaluation.records import Arm


class Result(msgspec.Struct):
    """An arm with what follows from its runs. A positive gain is better, for MAE as well."""

    name: str
    arm: Arm
    means: dict[str, float]
    gains: dict[str, Effect]  # over the baseline of its backbone; empty for that baseline
    real_slate_gains: dict[str, Effect]  # for a control: of the same arm unshuffled, over it
    seconds: float
    epochs: float
    cost: float | None  # training time as a multiple of the baseline's


def write_study(
    arms: list[Arm], kinds: dict[str, TaskKind], folder: Path, simulated: bool = False
) -> Table:
    """Write `study.html` and `study.json`, and return a summary for the terminal."""
    metrics = {task: "AUC" if kind == "binary" else "MAE" for task, kind in kinds.items()}
    results = [_result(arm, arms, metrics) for arm in arms]
    tuned = [result for result in results if result.arm.swept_weight is None]
    swept = [result for result in results if result.arm.swept_weight is not None]
    compared = {f"{result.arm.backbone}: {result.name}": result for result in tuned if result.gains}
    first = next(iter(metrics))
    effects = {name: result.gains[first] for name, result in compared.items()}
    label = f"gain in {first} {metrics[first]} over the baseline"
    content = {"simulated": simulated, "metrics": metrics}
    writing.write_json(folder / "study.json", content | {"results": results})
    writing.write_page(
        "study.html",
        folder / "study.html",
        **content,
        tuned=tuned,
        swept=swept,
        gains_chart=effects and charts.intervals(effects, label),
        sweep_chart=lambda task: _sweep(swept, tuned, task, metrics[task]),
    )
    return _table(results, metrics, simulated)


def _result(arm: Arm, arms: Sequence[Arm], metrics: Mapping[str, str]) -> Result:
    def find(**fields: str) -> Arm | None:
        wanted = {"backbone": arm.backbone, "shuffled": False, "swept_weight": None} | fields
        matches = (a for a in arms if all(getattr(a, key) == wanted[key] for key in wanted))
        return next(matches, None)

    def gains(treated: Arm | None, control: Arm | None) -> dict[str, Effect]:
        if treated is None or control is None or treated is control:
            return {}
        return {
            task: paired(treated.test[task], control.test[task], lower_is_better=metric == "MAE")
            for task, metric in metrics.items()
        }

    baseline = find(method="baseline")
    unshuffled = find(method=arm.method, slate_encoder=arm.slate_encoder) if arm.shuffled else None
    return Result(
        name=_name(arm),
        arm=arm,
        means={task: fmean(arm.test[task]) for task in metrics},
        gains=gains(arm, baseline),
        real_slate_gains=gains(unshuffled, arm),
        seconds=fmean(arm.seconds),
        epochs=fmean(arm.epochs),
        cost=fmean(arm.seconds) / fmean(baseline.seconds) if baseline else None,
    )


def _name(arm: Arm) -> str:
    details = [] if arm.method == "baseline" else [arm.slate_encoder]
    details += ["shuffled"] if arm.shuffled else []
    details += [] if arm.swept_weight is None else [f"λ={arm.swept_weight:g}"]
    return ", ".join([arm.method, *details])


@charts.chart()
def _sweep(
    axes: Axes, swept: Sequence[Result], tuned: Sequence[Result], task: str, metric: str
) -> None:
    weights = sorted({result.arm.swept_weight or 0 for result in swept})
    lines: dict[str, dict[int, float]] = {}
    for result in swept:
        line = lines.setdefault(f"{result.arm.backbone}: {result.arm.method}", {})
        line[weights.index(result.arm.swept_weight or 0)] = result.means[task]
    for name, line in lines.items():
        axes.plot(*zip(*sorted(line.items()), strict=True), "o-", label=name)
    backbones = {result.arm.backbone for result in swept}
    for result in tuned:
        if result.arm.method == "baseline" and result.arm.backbone in backbones:
            name = f"{result.arm.backbone}: baseline"
            axes.axhline(result.means[task], color=charts.GREY, linestyle=":", label=name)
    axes.set_xticks(range(len(weights)), [f"{weight:g}" for weight in weights])
    axes.set(xlabel="λ", ylabel=f"test {metric}")
    charts.legend_above(axes)


def _table(results: Sequence[Result], metrics: Mapping[str, str], simulated: bool) -> Table:
    """One block of rows for each task, so that it fits a terminal."""
    table = Table(box=box.SIMPLE_HEAD, caption="Simulated data" if simulated else None, padding=0)
    table.add_column()
    for heading in ("test", "gain", "95% interval", "training"):
        table.add_column(heading, justify="right", no_wrap=True)
    for task, metric in metrics.items():
        table.add_row(f"{task} {metric}", style="bold")
        for result in results:
            effect = result.gains.get(task)
            gain = (numbers.gain(effect.gain), effect.interval) if effect else ("", "")
            name, mean = f"{result.arm.backbone}: {result.name}", numbers.fixed(result.means[task])
            table.add_row(name, mean, *gain, f"{result.seconds:.0f} s")
        table.add_section()
    return table
