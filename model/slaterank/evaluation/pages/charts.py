"""Charts as inline SVG in the pages' style. The same data gives the same bytes."""

import io
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from slaterank.evaluation.effects import Effect

BLUE, ORANGE, GREEN, RED, GREY = "#2b5fb8", "#dd7f1f", "#1f8a55", "#c23b32", "#8a94a3"
HALF_PAGE, WHOLE_PAGE = 5.0, 10.4  # inches
FONT = "DejaVu Sans"  # comes with matplotlib, so layout is the same on every machine
STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5ccd6",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": "#5b6675",
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, RED]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": FONT,
    "font.size": 9,
    "grid.color": "#edf0f4",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "slaterank",
    "text.color": "#1c2430",
    "text.parse_math": False,
    "xtick.color": "#5b6675",
    "xtick.major.size": 0,
    "ytick.color": "#5b6675",
    "ytick.major.size": 0,
}


def chart[**P](
    width: float = HALF_PAGE, height: float = 2.9
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Markup]]:
    """Turn a function that draws on axes into one that returns the SVG."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
        @wraps(draw)
        def render(*args: P.args, **kwargs: P.kwargs) -> Markup:
            text = io.StringIO()
            with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
                figure = Figure((width, height), layout="constrained")
                draw(figure.subplots(), *args, **kwargs)
                blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
                figure.savefig(text, format="svg", metadata=blank)
            svg = text.getvalue().replace(f"'{FONT}'", "system-ui, sans-serif")
            return Markup(svg[svg.index("<svg") :])

        return render

    return decorate


def legend_above(axes: Axes) -> None:
    axes.figure.legend(loc="outside upper right", ncols=3)


@chart(WHOLE_PAGE)
def intervals(axes: Axes, effects: Mapping[str, Effect], label: str) -> None:
    """A row for each gain with its interval: green or red where that excludes zero."""
    axes.figure.figure.set_figheight(0.7 + 0.28 * len(effects))
    axes.axvline(0, color=GREY, linewidth=1)
    for row, effect in enumerate(effects.values()):
        color = GREEN if effect.low > 0 else RED if effect.high < 0 else GREY
        axes.plot([effect.low, effect.high], [row, row], color=color)
        axes.plot(effect.gain, row, "o", color=color, markersize=6)
    axes.set_yticks(range(len(effects)), list(effects))
    axes.set(xlabel=label, ylim=(len(effects) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
