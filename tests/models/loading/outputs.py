"""Comparing an opened backbone with the model that its weights came from."""

import torch

from whyood.models.runtime.fingerprints import relative_error


def same_logits(backbone, model):
    """Without a head, the features are compared."""
    network = backbone.network
    found = network.head(network.fingerprint) if network.head else network.fingerprint
    with torch.no_grad():
        return relative_error(found, model.eval()(network.normalise(network.synthetic)).flatten(1)) < 1e-3
