"""Scores files with an exported monitor, as docs/export.md does: MONITOR FILE...; and prints what that took as JSON."""

import json
import os
import sys
import time


def main(path, *files):
    start, os.environ["ORT_DISABLE_TELEMETRY"] = time.perf_counter(), "1"
    import numpy as np
    import onnxruntime
    from PIL import Image, ImageOps

    monitor, verdicts, times = onnxruntime.InferenceSession(path), [], []
    for file in files:
        image = Image.open(file)
        image.draft("RGB", (448, 448))
        pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        verdicts.append(bool(monitor.run(["is_ood"], {"image": pixels})[0]))
        times.append(time.perf_counter() - start)
    with open("/proc/self/status") as status:  # noqa: PTH123 (the parent's memory would count in ru_maxrss)
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    print(json.dumps({"verdicts": verdicts, "each": float(np.median(np.diff([0, *times]))), "megabytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
