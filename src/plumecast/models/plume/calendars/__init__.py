"""Calendar effects and local clock time, removed before plume forecasts and restored after."""
