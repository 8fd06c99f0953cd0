"""The default solver: variational Bayes by alternating weighted least squares.

Cell (j, i) of a matrix is ``a_i + w_j . z_i + noise``. A sample's z_i is its r scores followed by
its design columns (1, then any covariates), and a_i is its offset. A feature's w_j is its r
loadings followed by its mean and covariate coefficients. Both vectors have length p.
"""
