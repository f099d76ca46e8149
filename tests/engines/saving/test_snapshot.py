import numpy as np
import pytest

import fvagents as fv
from fvagents.engines.saving import snapshot


@pytest.mark.parametrize(
    ("field", "spoil"),
    [
        ("deme_first", lambda first: first[::-1]),
        ("tip", lambda tip: tip[1:]),
        ("victims", lambda victims: victims + 20),
        ("node_time", None),
        ("node_parent", lambda parents: np.maximum(parents, 0)),
    ],
)
def test_a_field_that_does_not_fit_is_named(field, spoil):
    engine = fv.Population({"a": 12, "b": 8}, 2, migration=1, genealogy="tree", engine="events", rng=1).run(1)._engine
    numbers, arrays, boxed = snapshot.take(engine)
    whole = arrays.pop(field)
    assert snapshot.restore(engine.model, numbers, arrays | {field: whole}, boxed).k == engine.k
    with pytest.raises(fv.InputError, match=f"damaged: {field} does not fit"):
        snapshot.restore(engine.model, numbers, arrays | ({field: spoil(whole)} if spoil else {}), boxed)
