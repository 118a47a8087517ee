"""MLflow's two local stores, read without MLflow."""
