"""How good a fit's risks are on people that it has not seen."""
