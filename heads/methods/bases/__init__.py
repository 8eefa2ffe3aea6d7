"""Base classes and networks that several methods share. docs/adding-a-method.md describes them."""
