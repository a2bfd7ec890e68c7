"""Running commands as on a processor with AVX2 alone. It needs Linux on x86-64, and a C compiler."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch


@contextmanager
def avx2_only():
    """Every process that is started inside the block sees no AVX-512, VNNI or AMX."""
    if torch.backends.cpu.get_cpu_capability() == "AVX2":
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "avx2_only.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("avx2_only.c")], check=True)
        with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
            yield
