"""Each of our kernels against float64 arithmetic on what ggml reads from the same bytes."""

import os
import subprocess
import sys
from ctypes import c_void_p

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from tests.backends.ggml import SANITISED, Graph, dequantise, ggml, route
from tokentree.backends.llamacpp import kernels

pytestmark = pytest.mark.skipif(not kernels.suits_machine(), reason="the kernels need Linux and AVX2")
# Where a block has its float16 steps, how many activations share a step, and their largest integer.
TYPES = {
    Type.Q4_K: ([0, 2], 256, 127),
    Type.Q5_K: ([0, 2], 256, 127),
    Type.Q6_K: ([208], 256, 127),
    Type.Q4_0: ([0], 32, 127),
    Type.Q5_0: ([0], 32, 127),
    Type.MXFP4: ([], 32, 127),
    Type.Q8_0: ([0], 32, 32767),
    Type.IQ4_NL: ([0], 32, 32767),
    Type.IQ4_XS: ([0], 32, 32767),
}
each_type = pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)


def random_weights(draw, kind, rows, blocks, byte=None, steps=(-0.02, 0.003, 0.05)):
    """Any bytes at all, or the same one throughout, with finite steps."""
    shape = (*rows, blocks, GGML_QUANT_SIZES[kind][1])
    data = draw.integers(0, 256, shape, np.uint8) if byte is None else np.full(shape, byte, np.uint8)
    for at in TYPES[kind][0]:
        data[..., at : at + 2] = draw.choice(np.array(steps, np.float16), (*shape[:-1], 1)).view(np.uint8)
    if kind == Type.MXFP4:
        data[..., 0] = draw.integers(118, 130, shape[:-1])
    return data.reshape(*rows, -1)


def on_grid(draw, kind, shape):
    """Activations that their quantisation keeps as they are, so that only float32's rounding is left."""
    _, span, most = TYPES[kind]
    integers = draw.integers(-most, most + 1, (*shape[:-1], shape[-1] // span, span))
    np.put_along_axis(integers, draw.integers(0, span, (*integers.shape[:-1], 1)), most, -1)
    return (integers * 2.0 ** draw.integers(-9, -5, (*integers.shape[:-1], 1))).astype(np.float32).reshape(shape)


def multiply(kind, weights, inputs, threads=1, experts=None):
    with Graph() as graph:
        operands = graph.tensor(weights, kind), graph.tensor(inputs)
        if experts is None:
            return graph.run(graph.node("mul_mat", *operands), (*inputs.shape[:-1], weights.shape[-2]), threads)
        node = graph.node("mul_mat_id", *operands, graph.tensor(experts))
        return graph.run(node, (*experts.shape, weights.shape[-2]), threads)


def assert_product(result, floats, inputs, slack=0):
    floats, inputs = floats.astype(float).swapaxes(-1, -2), inputs.astype(float)
    allowed = 2e-6 * np.abs(inputs) @ np.abs(floats) + slack
    assert (np.abs(result - inputs @ floats) <= allowed).all()


@each_type
def test_products_of_odd_shapes(kind):
    draw = np.random.default_rng(kind)
    for tokens in [*range(1, 21), 97, 200]:
        outputs, blocks = (
            draw.choice([1, 15, 16, 17, 50]),
            draw.integers(1, 4 if GGML_QUANT_SIZES[kind][0] > 32 else 20),
        )
        weights = random_weights(draw, kind, [outputs], blocks)
        floats = dequantise(kind, weights)
        inputs = on_grid(draw, kind, (tokens, floats.shape[1]))
        assert_product(multiply(kind, weights, inputs), floats, inputs)


@each_type
@pytest.mark.parametrize("byte", [0x00, 0x77, 0x7F, 0x80, 0xFF])
def test_the_largest_sums_do_not_overflow(kind, byte):
    weights = random_weights(np.random.default_rng(0), kind, [16], 8, byte, steps=(65504, -65504, 6e-8))
    floats = dequantise(kind, weights)
    patterns = [[1], [-1], [1, -1], [1, 1, -1, -1], [1e20], [-1e-20], [0]]
    inputs = np.array([np.resize(pattern, floats.shape[1]) for pattern in patterns], np.float32)
    for copies in 1, 3:
        assert_product(multiply(kind, weights, np.tile(inputs, (copies, 1))), floats, np.tile(inputs, (copies, 1)))


@each_type
def test_activations_are_rounded_to_the_nearest_step(kind):
    draw, (_, span, most) = np.random.default_rng(1), TYPES[kind]
    weights = random_weights(draw, kind, [64], 512 // GGML_QUANT_SIZES[kind][0])
    floats, inputs = dequantise(kind, weights).astype(float), draw.standard_t(2, (30, 512)).astype(np.float32)
    steps = np.abs(inputs).reshape(30, -1, span).max(-1).repeat(span, -1) / most
    expected_variance = steps**2 / 12 @ (floats**2).T
    errors = multiply(kind, weights, inputs) - inputs @ floats.T
    assert (errors**2 / expected_variance).mean() < 1.2


@each_type
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_token_that_is_not_finite_shows_it_and_spoils_no_other(kind, bad):
    draw = np.random.default_rng(2)
    weights = random_weights(draw, kind, [16], 2)
    floats = dequantise(kind, weights)
    inputs = on_grid(draw, kind, (3, floats.shape[1]))
    inputs[0, 5] = bad
    result = multiply(kind, weights, inputs)
    assert not np.isfinite(result[0]).any()
    assert_product(result[1:], floats, inputs[1:])


@each_type
@pytest.mark.parametrize("shared", [True, False], ids=["one input", "an input for each"])
def test_products_with_experts(kind, shared):
    draw = np.random.default_rng(3)
    weights = random_weights(draw, kind, [5, 21], 3)
    floats = np.concatenate([dequantise(kind, weights), np.zeros_like(dequantise(kind, weights[:1]))])
    for tokens in 1, 7, 260:
        experts = draw.choice(np.array([-1, 0, 1, 1, 1, 4], np.int32), (tokens, 2))  # -1 is none.
        inputs = on_grid(draw, kind, (tokens, 1 if shared else 2, floats.shape[-1]))
        assert_product(multiply(kind, weights, inputs, 2, experts)[:, :, None], floats[experts], inputs[:, :, None])


def test_each_head_has_its_own_matrix():
    draw = np.random.default_rng(4)
    weights, inputs = random_weights(draw, Type.Q8_0, [3, 20], 2), on_grid(draw, Type.Q8_0, (2, 6, 5, 64))
    assert_product(multiply(Type.Q8_0, weights, inputs), dequantise(Type.Q8_0, weights).repeat(2, 0), inputs)


@pytest.mark.parametrize("kind", [*TYPES, None], ids=lambda kind: kind.name if kind else "F32")
def test_a_product_has_the_same_bits_at_any_width_on_any_threads(kind):
    draw = np.random.default_rng(5)
    weights = random_weights(draw, kind, [40], 9) if kind else draw.standard_normal((40, 300), np.float32)
    floats = dequantise(kind, weights) if kind else weights
    inputs = draw.standard_normal((110, floats.shape[1]), np.float32)
    whole = multiply(kind, weights, inputs)
    np.testing.assert_allclose(whole, inputs @ floats.T, atol=0.05 * whole.std())
    for width in 1, 2, 3, 4, 5, 6, 7, 12, 13, 50:
        some = draw.choice(len(inputs), width)
        np.testing.assert_array_equal(multiply(kind, weights, inputs[some], 1 + width % 3), whole[some])


def test_what_the_kernels_cannot_do_is_reported():
    with Graph() as graph:
        packed = graph.tensor(random_weights(np.random.default_rng(0), Type.Q8_0, [16], 1), Type.Q8_0)
        halves, inputs = (graph.tensor(np.ones((16, 32), kind)) for kind in (np.float16, np.float32))
        assert route(graph.node("mul_mat", halves, inputs)) == (True, False)
        assert route(graph.node("get_rows", packed, graph.tensor(np.zeros(1, np.int32)))) == (False, True)


def attention_case(draw, tokens, heads, key_heads, key_size, value_size, cells=160, slices=1):
    """Queries by slice, token and head; a cache by cell and head; and each slice's mask and list of cells."""
    lists = np.stack([draw.permutation(cells + 9)[:cells] for _ in range(slices)]).astype(np.int32)
    seen = draw.random((slices, tokens, cells)) < draw.random((slices, tokens, 1))
    seen &= draw.random((slices, tokens, cells // 32)).repeat(32, -1) < 0.6
    seen[..., 0], seen[..., -7:], lists[:, -7:] = True, False, -1
    return {
        "queries": 2 * draw.standard_normal((slices, tokens, heads, key_size), np.float32),
        "keys": draw.standard_normal((cells + 9, key_heads, key_size)).astype(np.float16),
        "values": draw.standard_normal((cells + 9, key_heads, value_size)).astype(np.float16),
        "mask": np.where(seen, 0, -np.inf).astype(np.float16),
        "lists": lists,
    }


def attend(queries, keys, values, mask, lists, *, sinks=None, alibi=0.0, cap=0.0, threads=1, ours=True):
    with Graph() as graph:
        by_head = [graph.node("permute", graph.tensor(one), 0, 2, 1, 3) for one in (queries, keys, values)]
        sources = *by_head, graph.tensor(mask[:, None]), c_void_p() if lists is None else graph.tensor(lists)
        settings = queries.shape[-1] ** -0.5, alibi, cap
        node = (
            graph.node("flash_attn_ext", *sources[:4], *settings)
            if lists is None
            else graph.node("flash_attn_ext_rows", *sources, *settings)
        )
        if sinks is not None:
            ggml("flash_attn_ext_add_sinks", node, graph.tensor(sinks))
        return graph.run(node, (*queries.shape[:-1], values.shape[-1]), threads, ours=ours)


def plain_attention(queries, keys, values, mask, lists):
    keys, values = (one[lists].astype(float).repeat(queries.shape[2] // one.shape[1], 2) for one in (keys, values))
    scores = np.einsum("sthd,schd->sthc", queries, keys) * queries.shape[-1] ** -0.5 + mask[:, :, None]
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("sthc,schd->sthd", weights / weights.sum(-1, keepdims=True), values)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 16, 16),
        (1, 16, 4, 128, 128),
        (3, 9, 3, 64, 64, 32),
        (70, 2, 2, 80, 80),
        (19, 7, 1, 96, 48, 256, 3),
        (2, 70, 1, 576, 512),
        (2, 4, 1, 32, 32, 8192),
    ],
    ids=str,
)
def test_attention_of_odd_shapes(shape):
    case = attention_case(np.random.default_rng(0), *shape)
    np.testing.assert_allclose(attend(**case), plain_attention(**case), atol=2e-4)


@pytest.mark.parametrize(("queries", "values"), [(0, 1), (1e4, 1), (1, 1e4), (1, 1e-6), (1, 0)])
def test_attention_on_extreme_values(queries, values):
    case = attention_case(np.random.default_rng(1), 5, 4, 2, 32, 32)
    case["queries"] *= queries
    case["values"] = np.abs(case["values"]) * np.float16(values)  # With one sign, the sums reach their bound.
    np.testing.assert_allclose(attend(**case), plain_attention(**case), atol=1e-4 * values)


@pytest.mark.parametrize("option", ["sinks", "alibi", "cap", "no lists"])
def test_attention_has_the_options_of_ggmls(option):
    draw = np.random.default_rng(2)
    case = attention_case(draw, 6, 6, 2, 32, 32)
    before = attend(**case)
    case |= {
        "sinks": {"sinks": np.array([-50, 0, 2, 4, 6, 200], np.float32)},
        "alibi": {"alibi": 8.0, "mask": case["mask"] - draw.integers(0, 20, case["mask"].shape).astype(np.float16)},
        "cap": {"cap": 2.0},
        "no lists": {"lists": None, "keys": case["keys"][:160], "values": case["values"][:160]},
    }[option]
    assert np.abs(attend(**case) - before).max() > 0.1
    np.testing.assert_allclose(attend(**case), attend(**case, ours=False), atol=3e-3)


@pytest.mark.parametrize("seed", range(4))
def test_attention_has_the_same_bits_wherever_the_cells_lie_and_whatever_lies_beside_them(seed):
    draw = np.random.default_rng(seed)
    case = attention_case(draw, 40, 6, 2, 64, 64, 1024)
    case["queries"] *= seed % 2  # Equal weights have few bits, which invites ties.
    whole = attend(**case)
    for width in 1, 2, 5, 23:
        some, order = draw.choice(40, width), draw.permutation(1024)
        moved = case | {"queries": case["queries"][:, some], "mask": case["mask"][:, some][..., order]}
        moved["lists"] = case["lists"][:, order]
        np.testing.assert_array_equal(attend(**moved, threads=1 + width % 3), whole[:, some])
    unseen = case["lists"][0, np.isinf(case["mask"][0, 0])]
    case["keys"][unseen[unseen >= 0]], case["values"][unseen[unseen >= 0]] = np.nan, np.inf
    np.testing.assert_array_equal(attend(**case)[0, 0], whole[0, 0])


def convolve(inputs, taps, **how):
    """Inputs by sequence, channel and token; outputs by sequence, token and channel."""
    with Graph() as graph:
        shape = len(inputs), inputs.shape[-1] - taps.shape[-1] + 1, len(taps)
        return graph.run(graph.node("ssm_conv", graph.tensor(inputs), graph.tensor(taps)), shape, **how)


@pytest.mark.parametrize("shape", [(1, 16, 1, 4), (3, 48, 7, 3), (2, 80, 130, 4), (1, 24, 5, 4)], ids=str)
def test_the_convolution_is_right_and_has_the_same_bits_at_any_width(shape):
    (sequences, channels, tokens, length), draw = shape, np.random.default_rng(0)
    inputs = draw.standard_normal((sequences, channels, tokens + length - 1), np.float32)
    taps = draw.standard_normal((channels, length), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(inputs.astype(float), length, -1)
    whole = convolve(inputs, taps, threads=3)
    np.testing.assert_allclose(whole, np.einsum("sctk,ck->stc", windows, taps), atol=1e-5)
    np.testing.assert_array_equal(convolve(inputs[-1:, :, -length:], taps), whole[-1:, -1:])


def delta_rule(steps, state, **how):
    """The outputs and the new state. Each of `steps` is by sequence, token and head."""
    values = steps[2]
    with Graph() as graph:
        node = graph.node("gated_delta_net", *map(graph.tensor, (*steps, state)), 1)
        both = graph.run(node, values.size + state.size, **how)
    return both[: values.size].reshape(values.shape), both[values.size :].reshape(state.shape)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1, 16), (2, 9, 6, 2, 48), (1, 70, 2, 2, 128), (1, 3, 2, 1, 24)], ids=str
)
def test_the_delta_rule_is_ggmls_and_has_the_same_bits_at_any_width(shape):
    (sequences, tokens, heads, key_heads, size), draw = shape, np.random.default_rng(0)
    queries, keys = draw.standard_normal((2, sequences, tokens, key_heads, size), np.float32) / size**0.5
    gates, betas = draw.random((2, sequences, tokens, heads, 1), np.float32)
    steps = queries, keys, draw.standard_normal((sequences, tokens, heads, size), np.float32), -gates, betas
    state = draw.standard_normal((sequences, heads, size, size), np.float32)
    outputs, last = delta_rule(steps, state, threads=3)
    for ours, theirs in zip((outputs, last), delta_rule(steps, state, ours=False), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)
    for token in range(tokens):
        output, state = delta_rule([one[-1:, token : token + 1] for one in steps], state[-1:])
        np.testing.assert_array_equal(output, outputs[-1:, token : token + 1])
    np.testing.assert_array_equal(state, last[-1:])


@pytest.mark.parametrize("flags", sorted({(), kernels.best_flags()}), ids=lambda flags: "VNNI" if flags else "AVX2")
def test_all_of_these_pass_under_the_sanitisers_and_compile_without_warnings(flags):
    kernels.build([*SANITISED, *flags])
    ask = [os.environ.get("CXX") or "c++", "-print-file-name=libasan.so"]
    runtime = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
    settings = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}  # Python leaks on purpose.
    settings["TOKENTREE_TEST_FLAGS"] = " ".join([*SANITISED, *flags])
    settings["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Every import is slow under the sanitisers.
    command = [sys.executable, "-m", "pytest", "-qxs", "--noconftest", __file__, "-k", "not sanitisers"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[:4000]
