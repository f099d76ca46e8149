import itertools
import math

import numpy as np
import pytest

import fvagents as fv

MU = fv.Measure({3: 1, 0.5: 4, -1: 2, 7: 1, 9: 0})
INDIVIDUALS = [-1, -1, 0.5, 0.5, 0.5, 0.5, 3, 7]


def test_statistics():
    assert (MU.types.tolist(), MU.counts.tolist(), MU.k, MU.n) == ([-1, 0.5, 3, 7], [2, 4, 1, 1], 4, 8)
    assert (MU.frequency(0.5), MU.frequency("absent"), MU.frequencies.sum()) == (0.5, 0, 1)
    assert (MU.spectrum, MU.spectrum[3]) == ({1: 2, 2: 1, 4: 1}, 0)
    assert MU.heterozygosity == sum(x != y for x, y in itertools.combinations(INDIVIDUALS, 2)) / 28
    assert MU.integrate(abs) == sum(map(abs, INDIVIDUALS)) / 8


@pytest.mark.parametrize("m", range(9))
@pytest.mark.parametrize("f", [float, lambda x: x > 0, lambda x: min(x, 1)])
def test_moments_are_means_over_different_individuals(f, m):
    products = [math.prod(map(f, chosen)) for chosen in itertools.combinations(INDIVIDUALS, m)]
    assert MU.moment(f, m) == pytest.approx(sum(products) / len(products))


def test_distances():
    one, other = fv.Measure({0: 3, 0.1: 1}), fv.Measure({0: 1, 0.3: 1})
    assert one.distance(other) == other.distance(one, "total_variation") == 0.5
    assert one.distance(other, "wasserstein") == pytest.approx(0.25 * 0.3 + 0.25 * 0.2)
    assert one.distance(other, "prohorov") == pytest.approx(0.25)
    named = fv.Measure({"a": 1, (1, 2): 1})
    assert named.distance(fv.Measure({"a": 5})) == 0.5
    with pytest.raises(fv.InputError, match="real types"):
        named.distance(one, "wasserstein")


def test_array_types_are_averaged_without_overflow_and_found_by_their_keys():
    measure = fv.Population(200, 0, initial=np.array([[1, 0], [1, 1]] * 100, np.int8)).measure
    assert measure.integrate(lambda genome: genome).tolist() == [1, 0.5]
    assert [measure.frequency(x) for x in (*measure.to_dict(), *measure.types)] == [0.5] * 4


def test_a_measure_needs_counts():
    with pytest.raises(fv.InputError, match="must map types to counts"):
        fv.Measure([1, 2])
