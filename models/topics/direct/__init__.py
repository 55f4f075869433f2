"""Direct effects: a log-linear factor on the topic model's hazards."""
