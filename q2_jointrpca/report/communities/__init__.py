"""The summarize-vsp and plot-mixing-matrix pages."""
