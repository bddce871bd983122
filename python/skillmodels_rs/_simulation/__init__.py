"""Draws from a fitted model, and what follows from them."""
