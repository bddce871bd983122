"""The whole filter, on arrays and a vector of parameters."""
