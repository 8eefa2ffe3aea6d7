"""Fitting a method: the training engine, and the workers that run it."""
