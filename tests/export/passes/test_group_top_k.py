import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.passes.classic_rules import classic_faults
from export.passes.group_top_k import group_top_k
from export.passes.limits import sorts_in_series
from export.passes.shorten_sorts import sorts
from onnx_graphs import Builder, open_session, shape_of, tidy


def grouped(length, k, largest=0):
    x = ir.val("x", ir.DataType.DOUBLE if length < 500_000 else ir.DataType.FLOAT, (2, length))
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 20}, name="g")
    op = Builder(graph, "block")
    graph.outputs.extend(op.multiple(2, "TopK", x, [k], axis=-1, largest=largest))
    graph.extend(op.nodes)
    return group_top_k(tidy(ir.Model(graph, ir_version=10)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(33_000, 400_000), st.integers(1, 3840), st.sampled_from([2, 50, 10**9]), st.booleans())
def test_the_values_are_exact_and_each_is_from_a_place_of_its_own(length, k, levels, largest):
    rng = np.random.default_rng(length)
    x = rng.integers(levels, size=(2, length)).astype(np.float64)
    x[0, rng.integers(length, size=5)], x[1, -3:] = np.inf, -np.inf
    model = grouped(length, k, int(largest))
    values, places = open_session(model).run(None, {"x": x})
    assert len(sorts(model)) > 1
    assert np.array_equal(values, -np.sort(-x)[:, :k] if largest else np.sort(x)[:, :k])
    assert np.array_equal(np.take_along_axis(x, places, 1), values) and all(len(set(row)) == k for row in places)


@pytest.mark.parametrize(("length", "k", "before"), [(921_600, 256, 240), (921_600, 1024, 300), (8_294_400, 256, 2160)])
def test_a_tail_takes_few_sorts_in_series(length, k, before):
    model = grouped(length, k)
    after = sum(sorts_in_series(shape_of(node.inputs[0])[-1], k) for node in sorts(model))
    assert sorts_in_series(length, k) == before and after <= 16 and classic_faults(model, for_board=True) == []


def test_a_short_row_is_left_as_it_is():
    assert len(grouped(14_400, 256).graph) == 1
