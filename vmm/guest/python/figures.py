"""Returns matplotlib's figures: a script's as files, and a notebook's as results."""

from __future__ import annotations

import functools
import io
import itertools
import os
import sys
import weakref

from . import bundles, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OUTPUT = "/output/"

# Figures that the caller already gets as they now look: in this file of its own, or with None from `show`.
_returned: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
_last_shown: Any = None
_as_results = False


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


def _save_numbered(figure: Any) -> None:
    """Writes it as figure-N.png, under a name that is still free."""
    paths = (f"{OUTPUT}figure-{index}.png" for index in itertools.count(1))
    try:
        image = io.BytesIO()
        figure.savefig(image, format="png")
        with open(next(path for path in paths if not os.path.lexists(path)), "xb") as file:
            file.write(image.getbuffer())
    except Exception as error:  # drawing runs the action's own callbacks
        print(f"cordon: cannot save figure {getattr(figure, 'number', '')}: {error}", file=sys.stderr)


def show(figure: Any) -> None:
    if _as_results:
        bundles.publish({"text/plain": repr(figure), "image/png": _png(figure)})
    elif figure not in _returned:
        _save_numbered(figure)
    _note_returned(figure, None)


def _open_figures() -> list[Any]:
    """Those of pyplot's that have something on them beside their background."""
    if "matplotlib.pyplot" not in sys.modules:
        return []
    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
    figures = (managers[number].canvas.figure for number in sorted(managers))
    return [figure for figure in figures if len(figure.get_children()) > 1]


def show_remaining(but: object = None) -> None:
    """At an action's end, shows the open figures that the caller would not otherwise get."""
    for figure in _open_figures():
        if figure is not but and figure not in _returned:
            show(figure)


def begin_cell() -> None:
    global _as_results
    _as_results = True


def end_cell() -> None:
    """As in Jupyter, the next cell starts with no figure."""
    global _as_results, _last_shown
    _as_results, _last_shown = False, None
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        _returned.clear()
        pyplot.close("all")


@functools.cache
def watch_pyplot() -> None:
    imports.when_imported({"matplotlib.pyplot": _adjust_pyplot})


def _adjust_pyplot(pyplot: Any) -> None:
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
        for _last_shown in _open_figures():
            show(_last_shown)
        pyplot.close("all")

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
