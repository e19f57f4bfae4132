"""Run the tutorial's code, and write its output, pictures and notebook: `python examples/make_tutorial.py`.

In docs/tutorial.md, a block of Python is followed by a `text` block if it prints, and then by an image if it
draws. Name a folder to write there, in place of docs/.
"""

import base64
import hashlib
import io
import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageSequence
from PIL.PngImagePlugin import PngInfo
from scipy.spatial import KDTree

DOCS = Path(__file__).resolve().parents[1] / "docs"
CELL = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n.*?^```\n)?"
    r"(?P<picture>\n!\[[^\]]*\]\((?P<image>[^)]+)\)\n)?",
    re.DOTALL | re.MULTILINE,
)
PNG_COLOURS, GIF_COLOURS = 160, 96  # a palette makes a picture a third of the size
DPI = 96


def fingerprint(code):
    """What a picture records of the block that drew it."""
    return hashlib.sha256(code.encode()).hexdigest()


def with_palette(pictures, size):
    """The pictures with one palette between them, so that a GIF stores only what changes.

    Half of it is the commonest colours exactly, or flat areas would be tinted. The rest covers the others."""
    pixels = np.array([np.asarray(each.convert("RGB")) for each in pictures], dtype=int)
    codes, positions, counts = np.unique(
        pixels @ [1 << 16, 1 << 8, 1], return_inverse=True, return_counts=True
    )
    colours = codes[:, None] >> [16, 8, 0] & 255
    covering = pictures[-1].convert("RGB").quantize(size // 2, Image.Quantize.MAXCOVERAGE).getpalette()
    palette = np.vstack([colours[np.argsort(-counts)[: size // 2]], np.reshape(covering, (-1, 3))])
    nearest = KDTree(palette).query(colours)[1].astype(np.uint8)
    indexed = [Image.fromarray(each) for each in nearest[positions].reshape(pixels.shape[:-1])]
    for each in indexed:
        each.putpalette(palette.ravel().tolist())
    return indexed


def save_picture(figure, file, code):
    """Save a figure as a notebook would show it."""
    if file.suffix == ".gif":
        encoded = re.search(r'base64,([^"]+)', figure._repr_html_())[1]
        with Image.open(io.BytesIO(base64.b64decode(encoded))) as film:
            frames = [each.copy() for each in ImageSequence.Iterator(film)]
        timing = {"duration": [each.info["duration"] for each in frames], "loop": 0}
        first, *rest = with_palette(frames, GIF_COLOURS)
        first.save(file, save_all=True, append_images=rest, comment=fingerprint(code), **timing)
        return
    drawn, notes = io.BytesIO(), PngInfo()
    figure.savefig(drawn, format="png", dpi=DPI)
    notes.add_text("comment", fingerprint(code))
    (picture,) = with_palette([Image.open(drawn)], PNG_COLOURS)
    picture.save(file, optimize=True, pnginfo=notes)


def run(cell, names, folder):
    """Run one cell, save its picture, and return its Markdown with what it printed."""
    code = cell["code"]
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    figures = [plt.figure(number) for number in plt.get_fignums()]
    if len(figures) != bool(cell["image"]):
        raise SystemExit(f"Each figure needs one image after its block. This draws {len(figures)}:\n{code}")
    for figure in figures:
        save_picture(figure, folder / cell["image"], code)
        plt.close(figure)
    output = f"\n```text\n{printed.getvalue()}```\n" if printed.getvalue() else ""
    return f"```python\n{code}```\n{output}{cell['picture'] or ''}"


def notebook(page):
    """The page as a Jupyter notebook that has not been run, and needs no file beside it."""
    cells = []

    def add(kind, text, **fields):
        if text.strip():
            source = text.strip().splitlines(keepends=True)
            cells.append(
                {"cell_type": kind, "id": f"cell-{len(cells)}", "metadata": {}, "source": source, **fields}
            )

    def add_prose(text):
        add("markdown", re.sub(r"\[([^\]]+)\]\((?!https?:)([^)]+)\)", r"\1 (`docs/\2`)", text))

    done = 0
    for cell in CELL.finditer(page):
        add_prose(page[done : cell.start()])
        # A last semicolon keeps the notebook from printing the axes above their picture.
        add("code", cell["code"].rstrip() + (";" if cell["image"] else ""), execution_count=None, outputs=[])
        done = cell.end()
    add_prose(page[done:])
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    whole = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(whole, indent=1, ensure_ascii=False) + "\n"


def main(folder):
    """Write everything into `folder`, and return the names that the tutorial's code has defined."""
    plt.switch_backend("agg")
    (folder / "images").mkdir(parents=True, exist_ok=True)
    names = {"__name__": "__main__"}
    page = CELL.sub(lambda cell: run(cell, names, folder), (DOCS / "tutorial.md").read_text("utf-8"))
    (folder / "tutorial.md").write_text(page, "utf-8", newline="\n")
    (folder / "tutorial.ipynb").write_text(notebook(page), "utf-8", newline="\n")
    return names


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS)
