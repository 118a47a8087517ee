"""Weights & Biases run folders, read without wandb."""
