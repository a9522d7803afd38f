"""The synthetic prior: batches of made-up series and covariates, on the default device."""
