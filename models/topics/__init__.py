"""The disease-topic model: its design, priors, kernel and simulators, on arrays."""
