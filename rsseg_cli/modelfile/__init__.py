"""The self-describing model file: card, weights and inference graph."""
