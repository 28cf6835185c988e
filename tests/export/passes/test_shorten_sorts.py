import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.parity.sort_noise import HalfKeySorts
from export.passes.classic_rules import classic_faults
from export.passes.shorten_sorts import STABLE, shorten_sorts
from onnx_graphs import Builder, constant_of, open_session, tidy


def top_k_graph(shape, dtype, k, axis, descending):
    keys = ir.val("keys", ir.DataType.from_numpy(np.dtype(dtype)), shape)
    graph = ir.Graph([keys], [], nodes=[], opset_imports={"": 20}, name="sort")
    op = Builder(graph, "sort")
    graph.outputs.extend(op.multiple(2, "TopK", keys, [k], axis=axis, largest=int(descending)))
    graph.extend(op.nodes)
    return tidy(ir.Model(graph, ir_version=10))


def check(keys, k, axis, descending, limit):
    model = shorten_sorts(top_k_graph(keys.shape, keys.dtype, k, axis, descending), limit)
    assert max(constant_of(node.inputs[1]) for node in model.graph if node.op_type == "TopK") <= limit
    assert keys.dtype == np.float64 or classic_faults(model, for_board=True) == []
    values, indices = open_session(model).run(None, {"keys": keys})
    expected = np.flip(np.sort(keys, axis), axis) if descending else np.sort(keys, axis)
    np.testing.assert_array_equal(values, expected.take(np.arange(k), axis))
    assert indices.min() >= 0 and (np.diff(np.sort(indices, axis), axis=axis) > 0).all()
    np.testing.assert_array_equal(np.take_along_axis(keys, indices, axis), values)


@settings(max_examples=80)
@given(
    length=st.integers(65, 2500),
    levels=st.sampled_from([1, 2, 5, 10**6]),
    dtype=st.sampled_from([np.float32, np.float64, np.int32]),
    axis=st.sampled_from([0, 1, -1]),
    descending=st.booleans(),
    share=st.sampled_from([0.5, 1, 1]),
    seed=st.integers(0, 99),
)
def test_any_sort_matches_numpy(length, levels, dtype, axis, descending, share, seed):
    """With a limit of 64, these lengths recurse as the largest frames do."""
    shape = [2, 3, 2]
    shape[axis] = length
    keys = np.random.default_rng(seed).integers(levels, size=shape).astype(dtype)
    # Values that tie with the padding, at both ends.
    lowest, highest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype == np.int32 else (-np.inf, np.inf)
    keys = np.select([keys == 0, keys == levels - 1], [dtype(highest), dtype(lowest)], keys)
    check(keys, max(65, int(share * length)), axis, descending, limit=64)


@pytest.mark.parametrize("length", [3840, 3841, 57_600, 130_560, 921_600])
@pytest.mark.parametrize("descending", [False, True])
def test_the_lengths_of_real_frames_with_many_ties(length, descending):
    check(np.random.default_rng(0).integers(500, size=(1, length)).astype(np.float32), length, 1, descending, 3840)


def test_a_4k_frame():
    check(np.random.default_rng(0).random((1, 3840 * 2160), np.float32), 3840 * 2160, 1, False, 3840)


@given(length=st.integers(3841, 4096 * 3072))
def test_the_graph_stays_small_for_any_length(length):
    model = shorten_sorts(top_k_graph((1, length), np.float32, length, 1, False))
    assert len(model.graph) < 300 and classic_faults(model, for_board=True) == []


def test_nans_leave_the_indices_a_permutation():
    keys = np.random.default_rng(0).random((1, 4001), np.float32)
    keys[0, ::3] = np.nan
    model = shorten_sorts(top_k_graph(keys.shape, keys.dtype, 4001, 1, False))
    assert sorted(open_session(model).run(None, {"keys": keys})[1][0]) == list(range(4001))


@given(
    length=st.integers(2, 700),
    levels=st.sampled_from([1, 3, 50]),
    descending=st.booleans(),
    share=st.sampled_from([0.3, 1]),
    seed=st.integers(0, 99),
)
def test_a_stable_sort_keeps_ties_in_order(length, levels, descending, share, seed):
    keys = np.random.default_rng(seed).integers(levels, size=(2, length)).astype(np.float32)
    k = 1 + int(share * (length - 1))
    model = top_k_graph(keys.shape, keys.dtype, k, 1, descending)
    model.graph[0].metadata_props[STABLE] = "1"
    # ONNX Runtime's own TopK is stable, and TensorRT's is not: here every short sort reverses its ties.
    unstable = HalfKeySorts("reversed").disturb_graph(lambda: shorten_sorts(model, 64))
    expected = np.argsort(-keys if descending else keys, kind="stable")[:, :k]
    np.testing.assert_array_equal(open_session(unstable).run(None, {"keys": keys})[1], expected)
