"""The way out to PyMC: `TopicModel.to_pymc`."""

from dataclasses import replace

import pymc as pm
from threadpoolctl import threadpool_limits

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.changed.reading import additions, changes, copy_of
from dxtopics.inference.topics.changed.record import Start, starts, with_changes
from dxtopics.inference.topics.em.search import fit_em
from dxtopics.inference.topics.interrupts import finished
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.pymc.declaration import check_request, declare
from dxtopics.models.topics.pymc.likelihood import Declarers, histories_of


def to_pymc(model: TopicModel, priors: Declarers, hyperpriors: Declarers, cohort: Cohort | None = None) -> pm.Model:
    """See `TopicModel.to_pymc`."""
    if model.design.priors.changed:
        declared = declared_model(model)
        origin = histories_of(declared).owner.op.origin
        if not priors and not hyperpriors and cohort is None and is_declared_as(model, declared):
            return copy_of(declared)
        if added := additions(declared):
            raise DxtopicsError(
                f"This model has {added[0]!r}, which was added or replaced after to_pymc, so it cannot be declared "
                "again for other people, topics or priors. Make the change again, on a new TopicModel's to_pymc()."
            )
        priors, hyperpriors = {**origin.priors, **priors}, {**origin.hyperpriors, **hyperpriors}
    people = model if cohort is None else TopicModel.from_design(cohort, model.design)
    check_request(people, priors, hyperpriors)
    design, z = start_of(model)
    declared = declare(with_changes(people.with_design(design), {}), z, priors, hyperpriors)
    histories_of(declared).owner.op.origin.changes.update(changes(declared))
    return declared


def start_of(model: TopicModel) -> Start:
    """The scales and the mode of a default EM fit, which runs once for each model."""
    if model not in starts:
        with threadpool_limits(1, "blas"):
            fit = finished(fit_em(with_changes(model, {})))
        starts[model] = Start(fit.design, fit.draws.centre)
    return starts[model]


def declared_model(model: TopicModel) -> pm.Model:
    """The PyMC model behind a changed model."""
    if not isinstance(model.declared, pm.Model):
        raise DxtopicsError(
            f"This model was changed in PyMC ({', '.join(model.design.priors.changed)}), and its changes cannot be "
            "rebuilt: a saved fit, a design and a set of draws hold no code. Make the changes again on a new "
            "TopicModel's to_pymc(), and give that PyMC model to fit or from_pymc."
        )
    return model.declared


def is_declared_as(model: TopicModel, declared: pm.Model) -> bool:
    """Whether a changed model still has the topics, scales and base rates that its PyMC model has."""
    ours, theirs = model.design, histories_of(declared).owner.op.origin.model.design
    return bool(
        ours.base is theirs.base
        and (ours.n_topics, replace(ours.priors, changed={})) == (theirs.n_topics, theirs.priors)
    )
