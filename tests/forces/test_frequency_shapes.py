import pickle

import pytest

import fvagents as fv
from fvagents.forces.shapes import Centred, Linear, RareAdvantage

BETA = [0, 4, 1]


def centred(x, mu):
    return BETA[x] - mu.integrate(BETA.__getitem__)


def centred_step(x, mu):
    return 3 * (x >= 1) - mu.integrate(lambda y: 3 * (y >= 1))


@pytest.mark.parametrize(
    ("shape", "function", "bounds"),
    [
        ({"shape": "centred", "of": BETA}, centred, (-4, 4)),
        ({"shape": "centred", "of": {"2": 1, "0": 0, "1": 4}}, centred, (-4, 4)),
        ({"shape": "centred", "of": {"shape": "step", "threshold": 1, "above": 3}}, centred_step, (-3, 3)),
        ({"shape": "rare-advantage", "advantage": 5}, lambda x, mu: 5 - mu.count(x) / 4, (0, 5)),
    ],
)
def test_a_scenarios_shape_gives_the_path_of_its_formula(shape, function, bounds, tmp_path):
    entries = {"n": 20, "theta": 2, "seed": 1, "mutation": {"kind": "finite-alleles", "base": [0.5, 0.25, 0.25]}}
    scenario = fv.Scenario.of(entries | {"selection": {"kind": "viability", "beta": shape}})
    pop = fv.Scenario.of(scenario.entries()).population().run(2)
    pop.save(tmp_path / "halfway.npz")
    by_hand = fv.Viability(function, bounds=bounds, frequency_dependent=True)
    expected = fv.Population(20, 2, mutation=pop.mutation, selection=by_hand, rng=1).run(10).history.to_numpy()
    for twin in (fv.load(tmp_path / "halfway.npz"), pickle.loads(pickle.dumps(pop)), pop):
        assert twin.run(10).history.to_numpy() == pytest.approx(expected)


def test_what_cannot_depend_on_frequencies_is_refused():
    with pytest.raises(fv.InputError, match="fertility or viability"):
        fv.Diploid(RareAdvantage(1))
    with pytest.raises(fv.InputError, match="with bounds"):
        Centred(Linear(1))
