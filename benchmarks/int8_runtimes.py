"""Which runtime multiplies int8 fastest: the linear layers of SmolLM2-360M's shape, beside our whole pass."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tokentree
from tokentree.backends.threads import usable_cores
from tokentree.extend import Path
from tools.assets import MEDIUM

from .common import table

Layers = Callable[[np.ndarray], object]
# Inputs and outputs of the fused q, k, v; the attention's output; the fused gate and up; and down.
SHAPES = (960, 1600), (960, 960), (960, 5120), (2560, 960)
LAYERS, HEAD = 32, (960, 49152)
WIDEST = 2560


def on_torch(weights: list[np.ndarray], threads: int) -> Layers:
    import torch

    torch.set_num_threads(threads)
    packed = []
    for weight in weights:
        scales = torch.full((weight.shape[1],), 0.01)
        matrix = torch.from_numpy(weight.T.astype(np.float32) * 0.01).contiguous()
        quantised = torch.quantize_per_channel(matrix, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        packed.append((len(weight), torch.ops.quantized.linear_prepack(quantised)))
    linear = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32

    def run(rows: np.ndarray) -> None:
        inputs = {size: torch.from_numpy(rows[:, :size].copy()) for size, _ in SHAPES}
        for size, weight in packed:
            linear(inputs[size], 0.02, 64, weight)

    return run


def on_onnx_runtime(weights: list[np.ndarray], threads: int, *, blocks: bool) -> Layers:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants = [], {"step": np.float32(0.02), "zero": np.uint8(128)}
    for at, weight in enumerate(weights):
        size, width = weight.shape
        if blocks:
            constants[f"w{at}"] = weight.T.astype(np.uint8).reshape(width, size // 64, 64)
            constants[f"s{at}"] = np.full((width, size // 64), 0.01, np.float32)
            settings = {"K": size, "N": width, "bits": 8, "block_size": 64, "accuracy_level": 4}
            operator, inputs = "MatMulNBits", [f"x{size}", f"w{at}", f"s{at}"]
        else:
            constants |= {
                f"w{at}": weight,
                f"s{at}": np.full(width, 0.01, np.float32),
                f"step{at}": np.float32(at + 1),
            }
            nodes.append(helper.make_node("QuantizeLinear", [f"x{size}", f"step{at}", "zero"], [f"q{at}"]))
            operator, inputs, settings = "MatMulIntegerToFloat", [f"q{at}", f"w{at}", "step", f"s{at}", "zero"], {}
        nodes.append(helper.make_node(operator, inputs, [f"y{at}"], domain="com.microsoft", **settings))
    sizes = {size for size, _ in SHAPES}
    graph = helper.make_graph(
        nodes,
        "layers",
        [helper.make_tensor_value_info(f"x{size}", TensorProto.FLOAT, ["k", size]) for size in sizes],
        [helper.make_tensor_value_info(f"y{at}", TensorProto.FLOAT, None) for at in range(len(weights))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    operators = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = helper.make_model(graph, opset_imports=operators, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda rows: session.run(None, {f"x{size}": rows[:, :size].copy() for size in sizes})


def on_openvino(weights: list[np.ndarray], threads: int, *, dynamic: bool) -> Layers:
    """With `dynamic` it quantises activations by groups, as it does for language models. Else by a fixed step."""
    import openvino
    from openvino import opset13 as ops

    inputs = {size: ops.parameter([-1, size], np.float32) for size, _ in SHAPES}
    outputs = []
    for at, weight in enumerate(weights):
        rows: Any = inputs[len(weight)]
        stored = np.ascontiguousarray(weight.T)
        if dynamic:
            unsigned = ops.convert(ops.constant((stored + 64).astype(np.uint8)), np.float32)
            matrix = ops.subtract(
                unsigned, ops.convert(ops.constant(np.full((len(stored), 1), 64, np.uint8)), np.float32)
            )
        else:
            low, high = np.float32(0), np.float32(5 + at)
            rows = ops.fake_quantize(rows, low, high, low, high, 256)
            matrix = ops.convert(ops.constant(stored), np.float32)
        scaled = ops.multiply(matrix, np.full((len(stored), 1), 0.01, np.float32))
        outputs.append(ops.matmul(rows, scaled, False, True))
    model = openvino.Model(outputs, list(inputs.values()))
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda rows: request.infer([rows[:, :size].copy() for size in inputs], share_outputs=True)


def whole_pass() -> Layers:
    """The real model, on a binary tree after 256 cached tokens. It also pays for attention, norms and rotations."""
    backend = tokentree.load(MEDIUM, dtype="int8")._engine.backend
    prompt = Path().extend(range(1000, 1256))
    backend.evaluate([prompt])
    backend.keep(prompt)

    def run(rows: np.ndarray) -> None:
        nodes = [prompt]
        for at in range(1, len(rows) + 1):
            nodes.append(Path(nodes[at // 2], 2000 + at))
        backend.evaluate(nodes[1:])

    return run


def main() -> None:
    os.environ["CI"] = "true"  # OpenVINO then sends no usage statistics.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    threads, random = usable_cores(), np.random.default_rng(0)
    clock = time.process_time if threads == 1 else time.perf_counter
    weights = [random.integers(-63, 64, shape, np.int8) for shape in (*SHAPES * LAYERS, HEAD)]
    runtimes = {
        "torch": on_torch(weights, threads),
        "ONNX Runtime, scaled by channel": on_onnx_runtime(weights, threads, blocks=False),
        "ONNX Runtime, scaled by block": on_onnx_runtime(weights, threads, blocks=True),
        "OpenVINO, fixed activation step": on_openvino(weights, threads, dynamic=False),
        "OpenVINO, compressed weights": on_openvino(weights, threads, dynamic=True),
        "tokentree on ONNX Runtime, the whole tree pass": whole_pass(),
    }
    sizes = 1, 4, 16, 64, 128
    times: dict[tuple[str, int], list[float]] = {}
    for size in sizes:
        rows = random.standard_normal((size, WIDEST), np.float32)
        for _ in range(flags.rounds + 1):
            for name, run in runtimes.items():
                time.sleep(0.1)  # The last runtime's threads stop spinning.
                start = clock()
                run(rows)
                times.setdefault((name, size), []).append(1000 * (clock() - start))
    medians = [[name, *(round(statistics.median(times[name, size][1:])) for size in sizes)] for name in runtimes]
    table("Milliseconds for a pass of k tokens", ["k", *map(str, sizes)], medians)


if __name__ == "__main__":
    main()
