"""A plug-in that gives stock vLLM predicted outputs. `tokentree vllm` switches it on."""

METHOD = "tokentree"


def register() -> None:
    """vLLM calls this in each of its processes. From 0.34 on, a speculative method must be named here."""
    try:
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method
    except ImportError:
        return
    register_speculative_method(METHOD, "tokentree.vllm.method.MethodConfig")
