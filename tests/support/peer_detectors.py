"""pytorch-ood 0.4's detectors behind one call, set as whyood's defaults are. Parity tests use them too."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


@dataclass(frozen=True)
class Rows:
    """What a model made of some images."""

    features: Tensor
    logits: Tensor
    labels: Tensor

    def __len__(self):
        return len(self.features)

    def __getitem__(self, rows):
        return Rows(self.features[rows], self.logits[rows], self.labels[rows])


def linear(weight, bias):
    head = nn.Linear(weight.shape[1], len(weight))
    head.load_state_dict({"weight": weight, "bias": bias})
    return head.requires_grad_(False)


def fit_peer(name, train, head, **settings):
    """Fit the peer's `name` on `Rows`, and return its function from `Rows` to scores. `settings` are the peer's."""
    from pytorch_ood import detector as peer

    from_maps = nn.Sequential(nn.Flatten(), head)
    vim_size = min(train.features.shape[1] // 2, len(train) // 2, 1000)
    kind, arguments, defaults = {
        "msp": (peer.MaxSoftmax, [None], {}),
        "maxlogit": (peer.MaxLogit, [None], {}),
        "energy": (peer.EnergyBased, [None], {}),
        "gen": (peer.GEN, [None], {"M": 100 if head.out_features > 100 else None}),
        "klm": (peer.KLMatching, [None], {}),
        "mds": (peer.Mahalanobis, [None], {}),
        "rmds": (peer.RMD, [None], {}),
        "knn": (peer.KNN, [None], {}),
        "nnguide": (peer.NNGuide, [None, head], {}),
        "she": (peer.SHE, [None, head], {}),
        "fdbd": (peer.fDBD, [None, head], {}),
        "nci": (peer.NCI, [None, head], {"alpha": 1e-4}),
        "vim": (peer.ViM, [None], {"d": vim_size, "w": head.weight, "b": head.bias}),
        "dice": (peer.DICE, [None, head.weight, head.bias], {"p": 0.9}),
        "react": (peer.ReAct, [None, head], {}),
        "ash": (peer.ASH, [None, from_maps], {"variant": "ash-b", "percentile": 0.9}),
        "scale": (peer.SCALE, [None, from_maps], {"percentile": 0.85}),
        "gradnorm": (peer.GradNorm, [head], {"param_filter": lambda key: key == "weight"}),
    }[name]
    detector = kind(*arguments, **(defaults | settings))
    if hasattr(detector, "predict_logits"):
        detector.fit_logits(train.logits, train.labels)
        return lambda rows: detector.predict_logits(rows.logits)
    if hasattr(detector, "predict_features"):
        detector.fit_features(train.features, train.labels)
        return lambda rows: detector.predict_features(rows.features)
    if name == "gradnorm":
        return lambda rows: detector.predict(rows.features)
    if name == "react":
        detector.fit_feature_maps(train.features, train.labels)
        return lambda rows: detector.predict_feature_maps(rows.features)
    return lambda rows: detector.predict_feature_maps(rows.features[:, :, None, None])


def fit_peer_gram(stages, head, inputs, labels, classes, holdout=0.1):
    """The peer's Gram with powers 1 to 5, on the output of each of `stages`, run in turn."""
    from pytorch_ood.detector import Gram

    detector = Gram(head, stages, classes, [1, 2, 3, 4, 5]).to(torch.device("cpu"))
    detector.validation_fraction = holdout
    return detector.fit(DataLoader(TensorDataset(inputs, labels), batch_size=32))
