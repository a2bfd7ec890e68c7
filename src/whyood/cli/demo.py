"""The `demo` command."""

import io
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whyood.cli.messages import print_message, print_result
from whyood.cli.options import Models
from whyood.cli.overwriting import (
    Kind,
    check_outputs,
)
from whyood.io.atomic import atomic_write, expand_home

_DEMO_FILE = Kind("from an earlier demo", lambda file, _: _names_demo_images(file))
_MOST_BYTES = 100_000_000  # several times the demo's largest file
_KNOWN_DIGITS = 6
_NORMAL_A_DIGIT, _NEW_A_DIGIT = 50, 15


def demo(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where to leave everything.")] = Path(
        "whyood-demo"
    ),
    *,
    models: Models,
) -> None:
    """Learn the handwritten digits 0 to 5, then find the 6s, 7s, 8s and 9s among new ones."""
    from whyood.monitor import Monitor

    check_outputs(
        {output / name: _DEMO_FILE for name in ("digits.whyood", "scores.csv", "report.html")}, vars(models).values()
    )
    normal, new = _write_digits(expand_home(output))
    print_message(f"Learning from the digits 0 to {_KNOWN_DIGITS - 1} in {normal}, then judging all ten in {new}.")
    monitor = Monitor(**vars(models)).fit(normal, unseen=True)
    monitor.save(output / "digits.whyood")
    results = monitor.score(new)
    results.save(output / "scores.csv")
    results.report(output / "report.html")

    print_result(f"{results.summary.headline}. {results.summary.by_chance}")
    for title, known in (("Digits it had never seen", False), ("Digits it knew (false alarms)", True)):
        rates = [rate for rate in results.rates() if (int(rate.name) < _KNOWN_DIGITS) == known]
        print_result(f"{title}: {sum(r.flagged for r in rates)} of {sum(r.images for r in rates)} flagged")
    print_result(f"Report: {output / 'report.html'}")


def _write_digits(folder: Path) -> tuple[Path, Path]:
    """Write scikit-learn's 8 x 8 digits (Alpaydin and Kaynak, UCI), shuffled, since they are ordered by writer."""
    import numpy as np
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.default_rng(0)
    normal, new = folder / "digits-normal", folder / "digits-new"
    files = {}
    for digit in range(10):
        rows = random.permutation(np.flatnonzero(digits.target == digit))
        for number, row in enumerate(rows[: _NEW_A_DIGIT + _NORMAL_A_DIGIT * (digit < _KNOWN_DIGITS)]):
            path = (new if number < _NEW_A_DIGIT else normal) / str(digit) / f"{row:04}.png"
            files[path] = _encode_png(digits.images[row])
    same_digit = Kind("from an earlier demo", lambda file, start: start in files.values())
    check_outputs(dict.fromkeys(files, same_digit), [])
    for path, content in files.items():
        with atomic_write(path) as stream:
            stream.write(content)
    return normal, new


def _encode_png(ink: Any) -> bytes:
    from PIL import Image, ImageOps

    encoded = io.BytesIO()
    image = ImageOps.expand(Image.fromarray((255 - ink * 255 / 16).astype("uint8")), 1, 255)
    image.resize((100, 100), Image.Resampling.BICUBIC).save(encoded, "PNG")
    return encoded.getvalue()


def _names_demo_images(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(re.search(rb"digits-(normal|new)", stream.read(_MOST_BYTES)))
