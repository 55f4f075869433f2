"""How the models are solved: EM, NUTS, ADVI, the junction tree and model comparison."""
