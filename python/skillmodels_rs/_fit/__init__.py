"""The fit around the native optimiser: several starts, labels of components, and results."""
