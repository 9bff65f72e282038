"""Plots with sliders, which are plain pictures wherever widgets do not run."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
from IPython.display import display


def explore(draw: Callable[..., object], **choices: tuple[Sequence[float], float]) -> None:
    """Show the figure that `draw(**values)` makes, with a slider for each argument.

    Each argument is given as `(values, start)`: `explore(draw, lr=([0.01, 0.1, 1], 0.1))`.
    """
    sliders = {
        name: ipywidgets.SelectionSlider(
            options=[(f"{value:g}", value) for value in values],
            value=start,
            description=name.replace("_", " "),
            continuous_update=False,
            style={"description_width": "7em"},
            layout={"width": "30em"},
        )
        for name, (values, start) in choices.items()
    }
    picture = ipywidgets.Image(
        format="png", layout={"max_width": "100%", "align_self": "flex-start"}
    )

    def redraw(_change: Any = None) -> None:
        draw(**{name: slider.value for name, slider in sliders.items()})
        png = io.BytesIO()
        plt.savefig(png, format="png")
        plt.close()
        picture.value = png.getvalue()

    redraw()
    for slider in sliders.values():
        slider.observe(redraw, names="value")
    box = ipywidgets.VBox([*sliders.values(), picture])
    # The output holds both a widget and a picture. A running notebook shows the widget, and a
    # static viewer shows the picture.
    view = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
    bundle = {
        "application/vnd.jupyter.widget-view+json": view,
        "image/png": b64encode(picture.value).decode("ascii"),
        "text/plain": f"<Figure with sliders for {', '.join(sliders)}>",
    }
    display(bundle, raw=True)
