"""What `fit` learns from the user's data, on top of the pretrained forecast."""
