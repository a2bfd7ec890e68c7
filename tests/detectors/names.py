from whyood.detectors import DETECTORS

# The others have tests of their own.
BASELINES = [name for name in DETECTORS if name not in ("auto", "patch", "code", "vcn")]
