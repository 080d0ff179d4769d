"""Looking inside a trained model, with no simulator: probes, drift and decoded rollouts."""
