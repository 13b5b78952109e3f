"""For vLLM 0.34 and later: the speculative method's settings, which every process imports."""

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig


class MethodConfig(SpeculatorConfig):
    speculator_class = "tokentree.vllm.speculator.BlankSpeculator"
