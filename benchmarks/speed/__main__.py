"""Speed, memory and precision: python -m benchmarks.speed [PART...]. With no part, all run, in about 35 minutes.

It needs WHYOOD_DATA, `pip install pyod pytorch-ood`, and an otherwise idle machine.
"""

import sys
from importlib import import_module

from tests.support import data

# Each part is a function of that name. A module is imported only for its own parts, to keep this process small.
PARTS = {
    "default": "peers",
    "resnet": "peers",
    "fewer": "peers",
    "large": "peers",
    "large_resnet": "peers",
    "scale_fit": "scale",
    "scale_score": "scale",
    "commands": "commands",
    "calls": "commands",
    "overhead": "overhead",
    "precision": "precision",
    "int8": "int8",
    "runtimes": "runtimes",
}

data.require_root()
if unknown := set(sys.argv[1:]) - PARTS.keys():
    raise SystemExit(f"no part {', '.join(unknown)}; there are {', '.join(PARTS)}")
for part in sys.argv[1:] or PARTS:
    getattr(import_module(f"benchmarks.speed.{PARTS[part]}"), part)()
