"""Back ends: token paths in, next-token logits out."""
