"""A model on new images: predicting, retrieval, ONNX and scikit-learn."""
