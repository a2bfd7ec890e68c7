"""Importing and using whyood leaves the settings of the program around it alone."""

import subprocess
import sys

PROGRAM = """
import gc, logging, sys, threading, warnings
from PIL import Image
import torch

def read_settings():
    bombs = [rule for rule in warnings.filters if rule[2] is Image.DecompressionBombWarning]
    output = logging.root.manager.disable, list(logging.root.handlers), sys.stderr
    return Image.MAX_IMAGE_PIXELS, bombs, output, list(sys.path), torch.get_num_threads(), torch.is_grad_enabled()

torch.set_num_threads(2)
from tests import toys
from tests.models.runtime.networks import convolutions
sys.path.remove("")
before = read_settings()
import whyood

with whyood.progress.shown():
    monitor = whyood.Monitor(convolutions(), preprocess=toys.PREPROCESS, precision="int8")
    monitor.fit(sys.argv[1], unseen=True)
assert read_settings() == before, (read_settings(), before)
threads = [thread for thread in threading.enumerate() if thread.name.startswith("whyood")]
assert threads
del monitor
gc.collect()
for thread in threads:
    thread.join(10)
    assert not thread.is_alive(), thread
"""


def test_no_setting_changes_and_no_thread_outlives_its_monitor(normal_folder):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, normal_folder], capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
