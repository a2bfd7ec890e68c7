"""The numbers that the default detector was designed with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AutoSettings:
    """The default's constants. Saved monitors don't record them, so users can't set them; the ablation varies them."""

    # Combining the evidence. These are log weights beside the whole image's 0: at −4, evidence counts only where
    # it is far beyond the normal images'.
    # A pair is the weight where the normal set gives no ground for that evidence, and where it gives full ground.
    patch: tuple[float, float] = (-4.0, 1.0)
    details: tuple[float, float] = (-4.0, 3.0)
    """High, since it is the evidence that a slight change of light or pose moves least."""
    patch_if_zoomed: float = -1.0
    """It then only guards what the zoomed view leaves out."""
    arrangement: tuple[float, float] = (-4.0, 0.0)
    alignment: tuple[float, float] = (0.3, 0.5)
    """The shares of variance that place explains, between which the arrangement's weight rises."""
    foreign: float = -8.0
    foreign_slope: float = 2.0
    """Every varied image has some odd corner, so this evidence starts late and rises fast."""
    quality: float = -4.5
    shown_heat: float = 0.8
    """A heat map that doesn't lead the score is shown from this peak."""
    usual_spread: float = 0.2
    """The usual spread of votes and distances, which are on a scale of about 1."""

    # The bank of normal images.
    most_voters: int = 3000
    most_rows: int = 12_000
    most_values: int = 10_000_000
    """The most numbers in the bank, unless the voters alone take more."""
    neighbours: int = 10
    least_groups: int = 5
    """With fewer groups, leaving one out leaves too little to compare with, so each image is its own."""
    few_groups: int = 60
    """Up to this many, one group is a real share of the set, and images like it are to be expected."""
    least_gap: float = 0.1

    # Class votes.
    bandwidth: float = 0.4
    """The kernel's width, as a share of the mean squared distance between normal images."""
    ridge: float = 0.3
    ridge_per_image: float = 0.03
    """With one class the ridge grows with the set, so that a few foreign images can't make their kind normal."""
    few_per_class: int = 4
    """With fewer groups in the average class, the classes are ignored."""
    many_per_class: int = 30
    """With this many voters in the average class, the classes count as well learned."""

    # Weights beside the top vote's 1.
    neighbours_with_labels: float = 0.05
    neighbours_without_labels: float = 0.7

    # With a classifier's logits. These weigh the votes, the neighbours and the three measures of confidence.
    confidence_mix: tuple[float, ...] = (0.0, 0.15, 1.0, 0.3, 0.45)
    distance_mix: tuple[float, ...] = (0.2, 0.7, 0.0, 0.0, 0.0)
    distance_log_weight: float = -4.0
    """A classifier can be sure of an image that is very far from all normal ones, so that alone is an alarm too."""

    # Images that were flagged, and then confirmed as normal.
    blamed_from: float = 1.0
    """Evidence learns from such an image if it leads the score, or is this many spreads out."""
    confirmed_margin: float = 2.0
    """An image as near to a confirmed one as normal images are to their neighbours is at most this many spreads out."""
    most_confirmed: int = 3000

    # Layout.
    layout: float = 0.85
    """The share of the distance between images that comes from their layout, where that is used."""
    layout_trial_rows: int = 800
    layout_error_drop: float = 0.004
    """Layout is used if it cuts the share of wrong votes by this much, and their squared error to the next share."""
    layout_loss_share: float = 0.9

    # Finding kinds of image where there are no classes.
    cluster_counts: tuple[int, ...] = (24, 16, 10, 7, 4, 3, 2)
    cluster_directions: int = 32
    cluster_agreement: float = 0.85
    """How often, beyond chance, an image and its neighbours must share a cluster."""
    least_per_cluster: int = 20
    least_cluster_share: float = 0.25
    """The smallest cluster's size, as a share of the mean size: a few foreign images must not become a kind."""

    # Exposure and sharpness.
    least_quality_spread: tuple[float, ...] = (0.1, 0.12, 0.08, 0.08)
    """The least spread of each measure, so that a fixed camera's flicker isn't a fault."""
    quality_quantile: float = 0.93
    """Sets each measure's scale. It lies below any 5% of faulty images in the normal set."""
    quality_quantile_z: float = 1.476
    """Where a Gaussian has that quantile."""
    most_quality_rows: int = 20_000
    plain_fault_z: float = 3.0
    plain_fault_quantile: float = 0.99
    """A reason names a fault that is beyond both `plain_fault_z` spreads and this quantile of the normal images."""

    # The first guess at foreign images in an uncleaned set.
    foreign_share: float = 0.07
    """A cluster smaller than this share of the set is taken for foreign."""
    isolation_neighbour: int = 4
    isolation_far_weight: float = 1.5
    isolation_near_weight: float = 0.5
    most_isolation_rows: int = 2000


DESIGNED = AutoSettings()
