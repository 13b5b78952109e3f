"""One whole forward pass over a tree of tokens, as an ONNX graph."""

from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .architecture import HEAD, Architecture
from .checkpoint import Tensors
from .quantisation import ACTIVATION_LIMIT, Floats, block_mixing, block_size, quantise, rotation

GRAPH, WEIGHTS = "graph.onnx", "weights.bin"
_MICROSOFT = "com.microsoft"
_PAGE = 1 << 16  # Weights start at multiples of this, so that they can be mapped on any system.


def write_graph(folder: Path, architecture: Architecture, tensors: Tensors) -> None:
    with (folder / WEIGHTS).open("wb") as weights:
        graph = _Graph(weights)
        _Decoder(graph, architecture, tensors).build()
    (folder / GRAPH).write_bytes(graph.model().SerializeToString())


class _Graph:
    """Collects nodes, and writes large constants to a file as they come."""

    def __init__(self, weights: BinaryIO) -> None:
        self._weights = weights
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._names = (f"v{number}" for number in count())

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str) -> str:
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        return name

    def constant(self, value: Any) -> str:
        name, array = next(self._names), np.asarray(value)
        if array.dtype != np.int8:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        offset = self._weights.seek(-self._weights.tell() % _PAGE, 1)
        self._weights.write(array.data)
        tensor = TensorProto(name=name, data_type=TensorProto.INT8, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, entry in ("location", WEIGHTS), ("offset", offset), ("length", array.nbytes):
            tensor.external_data.add(key=key, value=str(entry))
        self._constants.append(tensor)
        return name

    def node(self, operator: str, *inputs: str, outputs: tuple[str, ...] = ("",), **attributes: Any) -> list[str]:
        """Add a node. Outputs without a name get one."""
        names = [name or next(self._names) for name in outputs]
        self._nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.node(operator, *inputs, **attributes)[0]

    def reshape(self, value: str, *shape: int) -> str:
        return self.apply("Reshape", value, self.constant(np.array(shape, np.int64)))

    def split(self, value: str, *sizes: int) -> list[str]:
        return self.node(
            "Split", value, self.constant(np.array(sizes, np.int64)), outputs=("",) * len(sizes), axis=-1
        )

    def model(self) -> Any:
        graph = helper.make_graph(self._nodes, "decoder", self._inputs, self._outputs, self._constants)
        operators = [helper.make_opsetid("", 21), helper.make_opsetid(_MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=operators, ir_version=10)


class _Decoder:
    """Values have the shape (1, tokens, channels)."""

    def __init__(self, graph: _Graph, architecture: Architecture, tensors: Tensors) -> None:
        self._graph = graph
        self._shape = architecture
        self._tensors = tensors
        self._rotations: dict[int, str] = {}

    def build(self) -> None:
        graph, shape = self._graph, self._shape
        hidden = graph.input("embeddings", TensorProto.FLOAT, 1, "tokens", len(self._tensors["model.norm.weight"]))
        for name in "cos", "sin":  # These have a row for each token of the pass, which `order` counts off.
            graph.input(name, TensorProto.FLOAT, "tokens", shape.head_size // 2)
        graph.input("order", TensorProto.INT64, 1, "tokens")
        graph.input("mask", TensorProto.FLOAT, 1, 1, "tokens", "cells")
        graph.input("last_cell", TensorProto.INT32, 1)
        graph.input("cells", TensorProto.INT32)
        wanted = graph.input("wanted", TensorProto.INT64, "rows")
        for layer in range(shape.layers):
            prefix = f"model.layers.{layer}"
            mixed = self._attention(hidden, layer)
            if layer == shape.layers - 1:  # From here on, only the tokens that need logits matter.
                hidden, mixed = (graph.apply("Gather", value, wanted, axis=1) for value in (hidden, mixed))
            hidden = graph.apply("Add", hidden, self._to_residual(mixed, f"{prefix}.self_attn.o_proj"))
            hidden = graph.apply("Add", hidden, self._feed_forward(hidden, prefix))
        self._head(hidden)

    def _attention(self, hidden: str, layer: int) -> str:
        graph, shape, prefix = self._graph, self._shape, f"model.layers.{layer}"
        projections = [f"{prefix}.self_attn.{name}_proj" for name in "qkv"]
        fused = self._from_residual(hidden, f"{prefix}.input_layernorm", projections)
        key_size = shape.key_heads * shape.head_size
        query, key, value = graph.split(fused, shape.heads * shape.head_size, key_size, key_size)
        query = self._position(query, shape.heads, f"{prefix}.self_attn.q_norm.weight", layer)
        key = self._position(key, shape.key_heads, f"{prefix}.self_attn.k_norm.weight", layer)
        names = f"keys{layer}", f"values{layer}"
        past = [graph.input(name, TensorProto.FLOAT, 1, shape.key_heads, "size", shape.head_size) for name in names]
        return graph.apply(
            "GroupQueryAttention",
            *(query, key, value, *past, "last_cell", "cells", "", "", "", "mask"),
            outputs=("", *(graph.output(f"new_{name}") for name in names)),
            domain=_MICROSOFT,
            num_heads=shape.heads,
            kv_num_heads=shape.key_heads,
            scale=float(shape.attention_scale),
        )

    def _position(self, value: str, heads: int, norm: str, layer: int) -> str:
        """Queries or keys after their own norm and the rotary encoding, where the model has those."""
        graph, size = self._graph, self._shape.head_size
        if norm in self._tensors:
            value = graph.reshape(self._norm(graph.reshape(value, 1, -1, size), norm), 1, -1, heads * size)
        if not self._shape.rotary[layer]:
            return value
        return graph.apply("RotaryEmbedding", value, "order", "cos", "sin", domain=_MICROSOFT, num_heads=heads)

    def _feed_forward(self, hidden: str, prefix: str) -> str:
        graph = self._graph
        inputs, output = [f"{prefix}.mlp.gate_proj", f"{prefix}.mlp.up_proj"], f"{prefix}.mlp.down_proj"
        if f"{output}.weight" not in self._tensors:  # Granite 4 stores the first two as one.
            inputs, output = [f"{prefix}.shared_mlp.input_linear"], f"{prefix}.shared_mlp.output_linear"
        fused = self._from_residual(hidden, f"{prefix}.post_attention_layernorm", inputs)
        gate, up = graph.node("Split", fused, outputs=("", ""), axis=-1, num_outputs=2)
        activated = graph.apply("QuickGelu", gate, domain=_MICROSOFT, alpha=1.0)  # With this alpha it is SiLU.
        # The largest outliers of all are here, so they are spread over all blocks and not just their own.
        return self._to_residual(graph.apply("Mul", activated, up), output, across_blocks=True)

    def _head(self, hidden: str) -> None:
        """The rows of a head share a large part. It would use up their precision, so it is applied in floats."""
        graph, shape = self._graph, self._shape
        weight = self._tensors[HEAD]
        weight *= shape.logit_scale
        common = weight.mean(axis=0)
        weight -= common
        normed = self._norm(hidden, "model.norm.weight")
        offset = graph.apply("MatMul", normed, graph.constant(common[:, None]))
        graph.node("Add", self._linear(normed, weight, None), offset, outputs=(graph.output("logits"),))

    def _from_residual(self, hidden: str, norm: str, projections: list[str]) -> str:
        """A norm, and the projections that read it as one product."""
        weight = np.concatenate([self._tensors[f"{name}.weight"] for name in projections])
        biases = [self._tensors[f"{name}.bias"] for name in projections if f"{name}.bias" in self._tensors]
        return self._linear(
            self._norm(hidden, f"{norm}.weight"), weight, np.concatenate(biases) if biases else None
        )

    def _to_residual(self, value: str, projection: str, *, across_blocks: bool = False) -> str:
        scale = np.float32(self._shape.residual_scale)
        bias = self._tensors[f"{projection}.bias"] * scale if f"{projection}.bias" in self._tensors else None
        return self._linear(value, self._tensors[f"{projection}.weight"] * scale, bias, across_blocks=across_blocks)

    def _norm(self, value: str, name: str) -> str:
        gain = self._graph.constant(self._tensors[name])
        return self._graph.apply("SimplifiedLayerNormalization", value, gain, axis=-1, epsilon=self._shape.epsilon)

    def _linear(self, value: str, weight: Floats, bias: Floats | None, *, across_blocks: bool = False) -> str:
        """Each token is divided by its own peak, so its rounding does not depend on the others in the pass."""
        graph, channels = self._graph, weight.shape[1]
        size = block_size(channels)
        if size not in self._rotations:
            self._rotations[size] = graph.constant(rotation(size))
        rotated = graph.apply("MatMul", graph.reshape(value, -1, size), self._rotations[size])
        if across_blocks:
            blocks = graph.reshape(rotated, -1, channels // size, size)
            rotated = graph.apply("MatMul", graph.constant(block_mixing(channels // size)), blocks)
        rotated = graph.reshape(rotated, 1, -1, channels)
        peak = graph.apply("ReduceMax", graph.apply("Abs", rotated), graph.constant(np.array([2], np.int64)))
        peak = graph.apply("Add", peak, graph.constant(np.float32(1e-20)))
        step, zero = graph.constant(np.float32(1 / ACTIVATION_LIMIT)), graph.constant(np.uint8(128))
        integers = graph.apply("QuantizeLinear", graph.apply("Div", rotated, peak), step, zero)
        matrix, scales = map(graph.constant, quantise(weight, across_blocks=across_blocks))
        product = graph.apply("MatMulIntegerToFloat", integers, matrix, step, scales, zero, domain=_MICROSOFT)
        product = graph.apply("Mul", product, peak)
        return product if bias is None else graph.apply("Add", product, graph.constant(bias))
