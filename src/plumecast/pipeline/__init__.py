"""One module per operation of `Forecaster`. `fit` returns a `FittedModel`; the others take one."""
