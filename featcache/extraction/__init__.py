"""Filling a cache from images."""
