"""The charts of `report.html`."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE

from slaterank.evaluation.exposure import Exposure
from slaterank.evaluation.pages.charts import BLUE, GREY, ORANGE, chart, legend_above
from slaterank.evaluation.records import SlateDiagnosis
from slaterank.metrics import Array, Calibration
from slaterank.training.records import Epoch, Trial

MAPPED_ROWS = 250
PAIR_MARKERS = "osD^vP"
ENCODERS = {"user encoder": BLUE, "slate encoder": ORANGE}


@chart()
def calibration(axes: Axes, bins: Calibration) -> None:
    middle = bins.predicted.mean()
    axes.axline((middle, middle), slope=1, color=GREY, linestyle=":", label="perfect")
    axes.plot(bins.predicted, bins.observed, "o-", label="model")
    axes.set(xlabel="predicted", ylabel="observed")
    axes.legend()


@chart()
def losses(axes: Axes, curve: Sequence[Epoch]) -> None:
    epochs = [point.epoch for point in curve]
    axes.plot(epochs, [point.valid_loss for point in curve], "o-", label="validation")
    axes.plot(epochs, [point.train_loss for point in curve], "o-", color=ORANGE, label="training")
    _count_along(axes, "epoch", "loss")


@chart()
def validation(axes: Axes, curve: Sequence[Epoch]) -> None:
    axes.plot([point.epoch for point in curve], [point.valid_score for point in curve], "o-")
    best = max(curve, key=lambda point: point.valid_score)
    axes.plot(best.epoch, best.valid_score, "o", markersize=11, fillstyle="none", label="best")
    _count_along(axes, "epoch", "validation score")


@chart()
def tuning(axes: Axes, trials: Sequence[Trial]) -> None:
    def points(state: str) -> tuple[list[int], list[float]]:
        scores = {t.number + 1: t.valid_score for t in trials if t.state == state}
        found = {number: score for number, score in scores.items() if score is not None}
        return list(found), list(found.values())

    numbers, scores = points("complete")
    best = list(accumulate(scores, max))
    axes.step(numbers, best, where="post", color=BLUE, alpha=0.4, label="best so far")
    axes.plot(numbers, scores, "o", color=BLUE, label="complete")
    numbers, scores = points("pruned")
    axes.plot(numbers, scores, "x", color=GREY, markersize=6, label="pruned")
    _count_along(axes, "trial", "validation score")


def map_latents(diagnosis: SlateDiagnosis) -> Mapping[str, Array]:
    """A sample of both encoders' latents on one t-SNE map, as [rows, 2] by encoder."""
    size = len(diagnosis.user_latents)
    rows = np.random.default_rng(0).permutation(size)[:MAPPED_ROWS]
    latents = np.concatenate([diagnosis.user_latents[rows], diagnosis.slate_latents[rows]])
    tsne = TSNE(perplexity=min(30, len(rows)), max_iter=500, init="random", random_state=0)
    return dict(zip(ENCODERS, np.split(tsne.fit_transform(latents), 2), strict=True))


@chart()
def latents(axes: Axes, maps: Mapping[str, Array]) -> None:
    for name, points in maps.items():
        axes.plot(*points.T, "o", color=ENCODERS[name], alpha=0.55, markeredgewidth=0, label=name)
    axes.set(xticks=[], yticks=[])
    legend_above(axes)


@chart()
def pairs(axes: Axes, maps: Mapping[str, Array]) -> None:
    others = np.concatenate(list(maps.values()))
    axes.plot(*others.T, "o", color="#e1e5eb", markeredgewidth=0, label="other impressions")
    for marker, *pair in zip(PAIR_MARKERS, *maps.values(), strict=False):
        axes.plot(*np.transpose(pair), color=GREY, linewidth=1)
        for point, color in zip(pair, ENCODERS.values(), strict=True):
            axes.plot(*point, marker, color=color, markersize=8, alpha=0.85)
    axes.set(xticks=[], yticks=[])
    legend_above(axes)


@chart(height=1.9)
def density(axes: Axes, maps: Mapping[str, Array], dimension: int) -> None:
    edges = np.histogram_bin_edges([points[:, dimension] for points in maps.values()], 20)
    for name, points in maps.items():
        heights, _ = np.histogram(points[:, dimension], edges, density=True)
        axes.stairs(heights, edges, color=ENCODERS[name], fill=True, alpha=0.15)
        axes.stairs(heights, edges, color=ENCODERS[name], linewidth=1.4)
    axes.set(xticks=[], yticks=[], ylabel="density")


@chart()
def lorenz(axes: Axes, exposure: Exposure, unit: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY, label="even")
    for name, counts in (("model", exposure.model), ("logged", exposure.logged)):
        shares = np.concatenate([[0], np.sort(counts).cumsum() / counts.sum()])
        axes.plot(np.linspace(0, 1, len(shares)), shares, label=name)
    axes.set(xlabel=f"from the least to the most exposed {unit}", ylabel="share of first places")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _count_along(axes: Axes, xlabel: str, ylabel: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.margins(y=0.1)
    legend_above(axes)
