"""What is assumed: both models, their likelihoods, simulators and PyMC declarations."""
