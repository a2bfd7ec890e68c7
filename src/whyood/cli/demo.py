"""The `demo` command."""

import io
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whyood.cli.messages import print_message
from whyood.cli.options import Models
from whyood.io.atomic import atomic_write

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

    normal, new = _write_digits(output)
    print_message(f"Learning from the digits 0 to {_KNOWN_DIGITS - 1} in {normal}, then judging all ten in {new}.")
    monitor = Monitor(**vars(models)).fit(normal, unseen=True)
    monitor.save(output / "digits.whyood")
    results = monitor.score(new)
    results.save(output / "scores.csv")
    results.report(output / "report.html")

    print(f"{results.summary.headline}. {results.summary.by_chance}")
    for title, known in (("Digits it had never seen", False), ("Digits it knew (false alarms)", True)):
        rates = [rate for rate in results.rates() if (int(rate.name) < _KNOWN_DIGITS) == known]
        print(f"{title}: {sum(r.flagged for r in rates)} of {sum(r.images for r in rates)} flagged")
    print(f"Report: {output / 'report.html'}")


def _write_digits(folder: Path) -> tuple[Path, Path]:
    """Write scikit-learn's 8 x 8 digits (Alpaydin and Kaynak, UCI), shuffled, since they are ordered by writer."""
    import numpy as np
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.default_rng(0)
    normal, new = folder / "digits-normal", folder / "digits-new"
    for digit in range(10):
        rows = random.permutation(np.flatnonzero(digits.target == digit))
        for number, row in enumerate(rows[: _NEW_A_DIGIT + _NORMAL_A_DIGIT * (digit < _KNOWN_DIGITS)]):
            with atomic_write((new if number < _NEW_A_DIGIT else normal) / str(digit) / f"{row:04}.png") as stream:
                stream.write(_encode_png(digits.images[row]))
    return normal, new


def _encode_png(ink: Any) -> bytes:
    from PIL import Image, ImageOps

    encoded = io.BytesIO()
    image = ImageOps.expand(Image.fromarray((255 - ink * 255 / 16).astype("uint8")), 1, 255)
    image.resize((100, 100), Image.Resampling.BICUBIC).save(encoded, "PNG")
    return encoded.getvalue()
