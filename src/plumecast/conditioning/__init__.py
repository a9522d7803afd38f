"""Sampling under constraints, on arrays and for any model.

Each constraint becomes a Gaussian observation of the normal scores: a known value exactly, a range
by expectation propagation and a total by linearisation. `sampling` conditions paths by kriging with
these observations. `metropolis` uses them only for proposals, and samples a non-linear model.
"""
