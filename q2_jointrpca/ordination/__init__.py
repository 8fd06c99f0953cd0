"""Joint-RPCA. `fit.fit_model` runs the stages, and `model` has the analyses of the result."""
