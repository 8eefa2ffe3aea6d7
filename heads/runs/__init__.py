"""`heads train`, and the run's folder."""
