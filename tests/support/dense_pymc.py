"""The topic model in dense PyTensor, with one row for each observed person-bin: an oracle, and a speed baseline."""

import numpy as np

from dxtopics.models.topics.parameters import DIMS, Layout, make_tables
from dxtopics.models.topics.people.encoding import encode


def dense_model(model):
    """The same posterior in PyTensor's own operations, with one row for each observed bin of each person."""
    import pymc as pm
    import pytensor.tensor as pt

    design, layout = model.design, Layout(model.design)
    people = encode(model.cohort, design)
    n_diseases, n_codes, ages = len(design.diseases), len(design.codes), np.arange(design.grid.count)
    opens, closes = np.maximum(people.entry[:, None], ages), np.minimum(people.exit[:, None], ages + 1)
    person, age = np.nonzero(closes > opens)

    def by_row(columns, values, width):
        table = np.full((len(people.row), width + 1), 10_000)
        table[people.owner, columns] = values
        return table[person, :width]

    leaves, group = by_row(people.disease, people.active, n_diseases), people.group[person]
    at_risk = (closes - opens)[person, age, None] * people.eligible[group] * (leaves > age[:, None])
    at_risk[:, -1] = np.minimum(at_risk[:, -1], (closes[person, age] - people.mortal[person]).clip(0))
    new = leaves == age[:, None] + 1
    case_row, case_disease = np.nonzero(new)
    known = by_row(people.code, people.active, n_codes) <= age[:, None]
    lag = (age[:, None] - by_row(people.code, people.onset, n_codes) - 1).clip(0)

    with pm.Model(coords={dim: labels for dim, labels in design.coords.items() if len(labels)}) as dense:
        values = {name: np.zeros(shape) for name, shape in layout.shapes.items()}
        for name in (name for name in DIMS if values[name].size):
            z = pm.Normal(f"{name}_z", dims=DIMS[name])
            values[name] = pm.Deterministic(name, layout.means[name] + layout.scales[name] * z, dims=DIMS[name])
        tables = make_tables(design, values)
        logit = tables.common[:, :, None] + tables.level[:, None] + design.topic_basis @ tables.shape
        rate = pt.softplus(logit.transpose(1, 0, 2) + (people.contrasts @ tables.stratum)[:, None, :, None])
        cases = pt.log1mexp(-at_risk[new][:, None] * rate[group[case_row], age[case_row], case_disease])
        outcome = -((at_risk * ~new)[:, :, None] * rate[group, age]).sum(1)
        outcome = outcome[case_row].inc(cases)
        weight = pt.exp(tables.baseline[age] + people.covariates[person] @ tables.covariate)
        weight += (known * pt.exp(tables.decay)[lag]) @ pt.exp(tables.evidence)
        by_bin = pt.logsumexp(pt.log(weight) + outcome, axis=1) - pt.log(weight.sum(1))
        pm.Potential("histories", people.weight[person] @ by_bin)
    return dense
