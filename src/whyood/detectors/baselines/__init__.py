"""The published methods that read features, logits, inner layers or gradients, a file each."""
