"""docs/results.md, from the measured tables."""

import os
import textwrap

import torch

from benchmarks.papers import code_paper, vcn_paper
from benchmarks.papers.text import Measured, table


def page(size, folder):
    measured, header = Measured(folder), ["Claim", "Here", "Evidence"]
    text = f"""\
# Results

Both papers' tables, measured with whyood. **The data differ from the papers'**: these are small subsets, often of
other data sets, with other classifiers and another object detector. A figure in brackets is the paper's. Compare
orderings and trends, and not levels. Figures are percentages, apart from correlations.

`python -m benchmarks papers.run --size {size.name}` wrote this page on {hardware()}. It resumes after an
interruption, and `--size large` takes more images, seeds and epochs. [evaluation.md](evaluation.md)
describes the protocols, and how to run them on the original data.

## Which claims hold here

The command decides each from the tables below. At these sizes a miss is weak evidence against a paper, most of all
where the gap is a few points. CODE also trains for far fewer steps here than in its paper.

**CODE** (Xu-Darme, Girard-Satabin, Hond, Incorvaia and Chihani, "Contextualised Out-of-Distribution Detection using
Pattern Identification")

{table(header, code_paper.claims(measured))}

**Visual Concept Networks** (Ganguly, Gupta and Chaudhary). A gain counts from 5 points, which is about the sampling
error.

{table(header, vcn_paper.claims(measured))}

{code_paper.detection(size, measured)}

{code_paper.open_sets(size, measured)}

{code_paper.perturbations(size, measured)}

{vcn_paper.supervised(measured)}

{vcn_paper.zero_shot(measured)}

{vcn_paper.all_pairs(size, measured)}

{vcn_paper.groups(size, measured)}

## Data

Subsets of MNIST (LeCun, Cortes and Burges), Fashion-MNIST (Xiao, Rasul and Vollgraf), CIFAR-10 and CIFAR-100
(Krizhevsky, Nair and Hinton), ImageNet (Deng et al.) with Tiny ImageNet (Stanford CS231n) and Imagenette and Imagewoof
(Howard), the Describable Textures Dataset (Cimpoi et al.), TensorFlow's flower photos, Places205 and MiniPlaces (Zhou
et al.), and the House Rooms Image Dataset (robinreni). The hierarchy is WordNet 3.0 (Princeton University)."""
    return "\n\n".join(map(filled, text.split("\n\n"))) + "\n"


def filled(block):
    keep = {"break_long_words": False, "break_on_hyphens": False}
    return block if block.startswith("|") else textwrap.fill(block, 120, **keep)


def hardware():
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    cpu = torch.cpu.get_capabilities()
    name = cpu.get("cpu_name") or cpu["architecture"]
    return f"{os.cpu_count()} cores of an {name}" + (" with AVX-512 bfloat16" if cpu.get("avx512_bf16") else "")
