"""The stochastic-gradient cryo-EM reconstruction."""
