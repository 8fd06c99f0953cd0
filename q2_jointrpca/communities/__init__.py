"""Vintage Sparse PCA models and what is derived from them."""
