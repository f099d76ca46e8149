"""A folder takes no sweep whose objects hold something else."""

import collections
import dataclasses
import enum
import functools
import json
import operator
import runpy
import shutil
import sys
import threading
import types
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import interpolate, sparse, stats
from typer.testing import CliRunner

import fvagents as fv
from fvagents import InputError
from fvagents.cli import app
from fvagents.storage.labels import UNREADABLE, Content

sweep = functools.partial(fv.sweep, n=6, theta=2, until=1, workers=1, seed=1, out="a")
X = np.linspace(0, 1, 6)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


@dataclasses.dataclass
class Hiding:
    x: dataclasses.InitVar[int]

    def __post_init__(self, x):
        self._x = x


Colour, Pair = enum.Enum("Colour", "red green"), collections.namedtuple("Pair", "a b")


def content_of(value):
    return Content(value).beyond_label


def draw(law):
    return law.rvs(random_state=np.random.default_rng(1)), np.random.random()


def call(function):
    return function(0.5)


OBJECTS = {
    "dirichlet": (lambda a: stats.dirichlet([a, 9]), draw),
    "normal": (lambda a: stats.multivariate_normal([0, 0], [[a, 0], [0, 1]]), draw),
    "histogram": (lambda a: stats.rv_histogram(([a, 1], [0, 1, 2]))(), draw),
    "discrete": (lambda a: stats.rv_discrete(values=([0, a], [0.5, 0.5]))(), draw),
    "density": (lambda a: stats.gaussian_kde(a * X), call),
    "cubic spline": (lambda a: interpolate.CubicSpline(X, a * X), call),
    "smoothing spline": (lambda a: interpolate.UnivariateSpline(X, a * X), call),
    "B-spline": (lambda a: interpolate.make_interp_spline(X, a * X), call),
    "interp1d": (lambda a: interpolate.interp1d(X, a * X), call),
    "sparse": (lambda a: sparse.csr_array([[0, a], [1, 0]]), lambda m: m.sum() + m.max()),
    "sparse by keys": (lambda a: sparse.dok_array((a, 2)), lambda m: m.sum()),
    "vectorize": (lambda a: np.vectorize(lambda x: a * x, otypes=[float]), call),
    "polynomial": (lambda a: np.polynomial.Polynomial([1, 1 + a * 1e-12]), call),
    "masked": (lambda a: np.ma.masked_equal([1, 2], a), np.sum),
    "long series": (lambda a: pd.Series(np.arange(999) == 500 + a), pd.Series.sum),
    "graph": (lambda a: nx.Graph([(0, 1, {"weight": a})]), lambda g: (g.degree, g.adj, g.edges)),
    "bound method": (lambda a: {0.5: a}.get, call),
    "default": (lambda a: collections.defaultdict(lambda: a), len),
    "cached": (lambda a: functools.cache(lambda x: a), call),
    "getter": (lambda a: operator.itemgetter(stats.dirichlet([a, 9])), id),
    "namespace": (lambda a: types.SimpleNamespace(law=stats.dirichlet([a, 9])), id),
    "set": (lambda a: {Slotted(a), Slotted(0)}, id),
    "private": (Hiding, repr),
    "enum": (lambda a: Pair(Colour(a), 0), repr),
    "order": (lambda a: [x := [0], y := [1], (x, y)[a - 1]], id),
}


@pytest.mark.parametrize(("make", "use"), OBJECTS.values(), ids=OBJECTS)
def test_the_checksum_follows_the_content_and_not_the_use(make, use):
    def checksum(thing):
        return content_of(lambda: thing)

    before = checksum(used := make(1))
    use(used)
    assert UNREADABLE != before == checksum(used) == checksum(make(1)) != checksum(make(2))


@pytest.mark.skipif(not hasattr(stats, "make_distribution"), reason="needs a newer SciPy")
def test_a_class_that_a_library_makes_is_looked_into():
    used, same, other = (stats.make_distribution(law)(a=2) for law in (stats.gamma, stats.gamma, stats.dgamma))
    used.pdf(1)
    assert content_of(used) == content_of(same) != content_of(other)


def dirichlet(*alpha):
    return fv.InfiniteAlleles(stats.dirichlet(alpha))


@pytest.mark.parametrize(
    "settings",
    [
        lambda a: {"mutation": dirichlet(a, 10 - a)},
        lambda a: {"grid": {"mutation": [dirichlet(a, 10 - a)]}},
        lambda a: {"grid": {"mutation": {"skewed": dirichlet(a, 10 - a)}}},
        lambda a: {"points": [{"dt": 1, "mutation": dirichlet(1, 1)}, {"dt": 0.5, "mutation": dirichlet(a, 1)}]},
        lambda a: {"selection": fv.Fertility(interpolate.CubicSpline(X, a * X), bounds=(0, 10))},
    ],
)
def test_a_change_inside_an_object_is_refused(settings):
    first = sweep(**settings(1))
    with pytest.raises(InputError, match=r"something inside (mutation|selection)"):
        sweep(**settings(9))
    assert sweep(**settings(1), replicates=2).new_runs == first.runs


@pytest.mark.parametrize("written_by_0_1_0", [False, True])
def test_so_is_one_made_with_set(written_by_0_1_0):
    def command(alpha):
        words = ["sweep", "neutral", "--replicates", "2", "--out", "a", "--workers", "1", "--set", "n=6"]
        base = f'mutation={{kind="infinite-alleles", base={{law="dirichlet", alpha={alpha}}}}}'
        return CliRunner().invoke(app, [*words, "--set", base], catch_exceptions=False).stdout

    command([1, 9])
    if written_by_0_1_0:
        Path("a/sweep.json").write_text(Path("a/sweep.json").read_text().replace('"content"', '"unknown"'))
    with pytest.raises(InputError, match="something inside mutation"):
        command([9, 1])
    assert "(0 made now)" in command([1.0, 9])


def test_what_cannot_be_compared_never_counts_as_unchanged():
    lock = threading.Lock()
    again = functools.partial(sweep, collect={"x": lambda p: lock.locked()})
    again()
    with pytest.raises(InputError, match="collect has a part that cannot be compared"):
        again(replicates=2)
    assert again(replicates=2, allow_changed_code=True).new_runs == 1


def test_a_module_that_is_imported_within_a_function_counts(monkeypatch, tmp_path):
    def rate():
        from late_rates import RATE

        return RATE

    monkeypatch.syspath_prepend(tmp_path)
    Path("late_rates.py").write_text("RATE = 1")
    before = content_of(rate)
    Path("late_rates.py").write_text("RATE = 2")
    assert content_of(rate) != before


@pytest.mark.filterwarnings("ignore:this was first run with")
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="code counts as changed under another Python")
@pytest.mark.parametrize("thetas", [(1, 2), (3,)])
def test_a_folder_without_contents_is_checked_by_its_runs(thetas):
    script = runpy.run_path(str(Path(__file__).parents[1] / "fixtures/format-1-objects/make_sweep.py"))
    shutil.copytree(script["FOLDER"], "a")
    with pytest.raises(InputError, match="does not make its runs again"):
        script["make"]("a", alpha=(9, 1), thetas=thetas)
    assert script["make"]("a", replicates=4, thetas=thetas).new_runs == (2 if 1 in thetas else 4)
    assert json.loads(Path("a/sweep.json").read_text())["fixed"]["mutation"]["content"]
    whole = functools.partial(script["make"], replicates=4, thetas=(1, 2, 3))
    assert_frame_equal(whole("a").results, whole("b").results)
