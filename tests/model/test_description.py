import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import fvagents as fv
from fvagents._support.values import REGISTRY
from fvagents.forces import shapes
from fvagents.model import plain
from fvagents.policies.base import Scheduler

ODD = {"1": 0.25, (0, 1): 0.25, 2.0: 0.25, "kind": 0.25}
SETTINGS = [
    {},
    {"policy": fv.LookDown(False), "mutation": fv.Stepwise(), "initial": [1, -2, 1, 0]},
    {"policy": fv.Urn(0.5, "markov"), "selection": fv.Viability(shapes.Linear(2, domain=(0, 1)))},
    {"mutation": fv.FiniteAlleles(ODD), "selection": fv.Fertility(ODD), "initial": {"1": 3, (0, 1): 1}},
    {"mutation": fv.FiniteAlleles({"code": 1}), "initial": ["code"] * 4},
    {"mutation": fv.MatrixMutation(np.eye(2)), "selection": fv.Game(np.eye(2), 0.5)},
    {"selection": fv.Diploid(shapes.HeterozygoteAdvantage(2), paired=True), "initial": [(0, "a"), 0.5, "0.5", True]},
    {"selection": fv.Fertility("size", bounds=(0, 1)), "initial": {0.5: 2, "A": 1, 3: 1}},
    {"selection": fv.Fertility(shapes.Centred(shapes.Step(0.5, 1))), "initial": np.eye(4)},
    {"mutation": fv.FiniteAlleles([0.25] * 4), "recombination": fv.Recombination.two_locus(1)},
    {"mutation": fv.FiniteAlleles([1]), "recombination": fv.Recombination(1, [[[1]]])},
]


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_model_goes_to_plain_data_and_back(settings):
    model = fv.Model(4, 1, **settings)
    again = fv.Model.fromdict(json.loads(json.dumps(model.asdict(), allow_nan=False)))
    assert again == model and hash(again) == hash(model) and repr(again) == repr(model)
    assert again != dataclasses.replace(model, theta=2)


def test_a_law_is_written_by_its_parameters():
    entry = fv.Model(4, 1, mutation=fv.InfiniteAlleles(stats.beta(2, b=3, scale=4))).asdict()
    assert entry["mutation"]["base"] == {"law": "beta", "a": 2, "b": 3, "loc": 0, "scale": 4}
    assert fv.Model.fromdict(entry).mutation.base.mean() == pytest.approx(1.6)


def test_code_is_left_out_by_name_and_never_made_from_data():
    entry = fv.Model(4, 1, selection=fv.Fertility(abs, bounds=(0, 1))).asdict()
    assert plain.gaps(entry) == ["abs"]
    with pytest.raises(fv.InputError, match=r"selection\.sigma needs your own abs"):
        fv.Model.fromdict(entry)


def test_a_model_cannot_be_changed_from_outside():
    initial = [0, 0, 1, 1]
    model = fv.Model(4, 1, initial=initial)
    initial[0] = 9
    assert fv.Population(**model.arguments()).types.tolist() == [0, 0, 1, 1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.n = 5


def test_an_unknown_rule_is_never_taken_for_neutral():
    class Own(fv.Policy):
        def choose(self, population, rng):
            return 0, 1

    class Compiled(Scheduler):
        pass

    assert all(fv.Model(4, 1, policy=policy)._neutral for policy in (fv.Moran(), fv.LookDown(), fv.Urn()))
    for model in (fv.Model(4, 1, policy=policy) for policy in (Own(), Compiled())):
        assert not model._neutral and not model._exchangeable and model._leap_obstacle


def test_every_public_rule_is_registered():
    plain.constructors()
    registered = {constructor for family in REGISTRY.values() for constructor in family.values()}
    public = [getattr(fv, name) for name in fv.__all__]
    bases = (fv.Policy, fv.Mutation, fv.Selection)
    assert [x for x in public if isinstance(x, type) and issubclass(x, bases) and x not in {*bases, *registered}] == []


def test_a_subclass_may_have_its_own_attribute_called_model():
    population = fv.Population(4, 1, rng=1)
    assert population.model == fv.Model(4, 1)
    population.model = "mine"
    assert population.run(1).model == "mine"


@pytest.mark.parametrize("law", [{"law": "kstwo", "n": 0}, {"law": "genhalflogistic", "c": 0}])
def test_a_law_that_scipy_cannot_freeze_is_refused_by_its_parameters(law):
    with pytest.raises(fv.InputError, match="outside the range"):
        fv.Model.fromdict({"n": 4, "theta": 1, "mutation": {"kind": "infinite-alleles", "base": law}})
