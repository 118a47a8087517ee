"""TensorLayer's databases."""
