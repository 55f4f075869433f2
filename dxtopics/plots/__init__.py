"""Pictures of a fit. Each function draws on the matplotlib axes that it is given, or on new ones, and returns them."""

from dxtopics.plots.accuracy import calibration, discrimination
from dxtopics.plots.checks import predictive_check, topic_choice
from dxtopics.plots.methods import method_hazards, method_loadings
from dxtopics.plots.person import timeline
from dxtopics.plots.topics import convergence, hazards, loadings, population_activation

__all__ = [
    "calibration",
    "convergence",
    "discrimination",
    "hazards",
    "loadings",
    "method_hazards",
    "method_loadings",
    "population_activation",
    "predictive_check",
    "timeline",
    "topic_choice",
]
