"""The network of associations between features."""
