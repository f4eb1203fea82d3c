"""Returns matplotlib's figures: a script's as files, and a notebook's as results."""

from __future__ import annotations

import functools
import io
import itertools
import os
import sys
import weakref

from . import bundles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OUTPUT = "/output/"

# Figures that the caller already gets as they now look: from this file, or with None as a result.
_returned: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
_last_shown: Any = None


def save_open() -> None:
    """Writes each as figure-N.png, under a name that is still free."""
    pyplot = sys.modules["matplotlib.pyplot"]
    paths = (f"{OUTPUT}figure-{index}.png" for index in itertools.count(1))
    for number in pyplot.get_fignums():
        try:
            image = io.BytesIO()
            pyplot.figure(number).savefig(image, format="png")
            with open(next(path for path in paths if not os.path.lexists(path)), "xb") as file:
                file.write(image.getbuffer())
        except Exception as error:  # drawing runs the action's own callbacks
            print(f"cordon: cannot save figure {number}: {error}", file=sys.stderr)


def is_figure(value: object) -> bool:
    module = sys.modules.get("matplotlib.figure")
    return module is not None and isinstance(value, module.Figure)


def _note_returned(figure: Any, path: str | None) -> None:
    _returned[figure] = path
    figure.stale_callback = lambda changed, _: _returned.pop(changed, None)


def _png(figure: Any) -> bytes:
    # The same bytes as the file let a client see that it has this image twice.
    path = _returned.get(figure)
    if path and path.lower().endswith(".png") and os.path.isfile(path):
        with open(path, "rb") as file:
            return file.read()
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def show(figure: Any) -> None:
    bundles.publish({"text/plain": repr(figure), "image/png": _png(figure)})
    _note_returned(figure, None)


def _take_open() -> list[Any]:
    """Closes pyplot's figures, and gives those that have something on them."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return []
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    pyplot.close("all")
    return [figure for figure in figures if len(figure.get_children()) > 1]  # one is the background


def show_remaining(but: object) -> None:
    """At a cell's end, shows the open figures that the caller would not otherwise get."""
    for figure in _take_open():
        if figure is not but and figure not in _returned:
            show(figure)


def close_all() -> None:
    global _last_shown
    _take_open()
    _returned.clear()
    _last_shown = None


def adjust_pyplot(pyplot: Any) -> None:
    save = pyplot.Figure.savefig

    @functools.wraps(save)
    def save_and_note(figure: Any, fname: Any, *arguments: Any, **options: Any) -> None:
        save(figure, fname, *arguments, **options)
        if not isinstance(fname, (str, os.PathLike)):
            return
        path = os.path.abspath(fname)
        if not os.path.splitext(path)[1] and "format" not in options:
            path += "." + figure.canvas.get_default_filetype()
        if path.startswith(OUTPUT) and path.lower().endswith((".png", ".jpg", ".jpeg")):
            _note_returned(figure, path)

    @functools.wraps(pyplot.show)
    def show_open(*_: object, **__: object) -> None:
        global _last_shown
        for _last_shown in _take_open():
            show(_last_shown)

    @functools.wraps(pyplot.savefig)
    def save_current(*arguments: Any, **options: Any) -> None:
        # Scripts call savefig() after show(), and would get a blank image now that show() closes the figure.
        figure = pyplot.gcf() if pyplot.get_fignums() or _last_shown is None else _last_shown
        figure.savefig(*arguments, **options)

    def show_one(figure: Any, warn: bool = True) -> None:
        show(figure)
        pyplot.close(figure)

    pyplot.show, pyplot.savefig = show_open, save_current
    pyplot.Figure.show, pyplot.Figure.savefig = show_one, save_and_note
