"""Pictures of a fit. Each function draws on the matplotlib axes that it is given, or on new ones, and returns them."""

from dxtopics.plots.accuracy import calibration, decision_curve, discrimination, projection, subgroups
from dxtopics.plots.checks import predictive_check, topic_choice
from dxtopics.plots.heat_maps import loadings, loadings_by_group
from dxtopics.plots.links import direct_effects
from dxtopics.plots.methods import method_hazards, method_loadings
from dxtopics.plots.model_graph import model_graph
from dxtopics.plots.person import timeline
from dxtopics.plots.studies import stability, subtypes
from dxtopics.plots.topics import convergence, hazards, population_activation, topic_panels

__all__ = [
    "calibration",
    "convergence",
    "decision_curve",
    "direct_effects",
    "discrimination",
    "hazards",
    "loadings",
    "loadings_by_group",
    "method_hazards",
    "method_loadings",
    "model_graph",
    "population_activation",
    "predictive_check",
    "projection",
    "stability",
    "subgroups",
    "subtypes",
    "timeline",
    "topic_choice",
    "topic_panels",
]
