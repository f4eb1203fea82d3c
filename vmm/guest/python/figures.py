"""Saves the matplotlib figures that an action leaves open."""

from __future__ import annotations

import io
import itertools
import os
import sys


def save_open(folder: str = "/output") -> None:
    """Writes each as figure-N.png, under a name that is still free."""
    pyplot = sys.modules["matplotlib.pyplot"]
    paths = (f"{folder}/figure-{index}.png" for index in itertools.count(1))
    for number in pyplot.get_fignums():
        try:
            image = io.BytesIO()
            pyplot.figure(number).savefig(image, format="png")
            with open(next(path for path in paths if not os.path.lexists(path)), "xb") as file:
                file.write(image.getbuffer())
        except Exception as error:  # drawing runs the action's own callbacks
            print(f"cordon: cannot save figure {number}: {error}", file=sys.stderr)
