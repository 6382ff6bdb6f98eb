"""Exports a torch module as an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.storage.process import log_level

Axes = Mapping[int, str]  # the axes of each input whose size may vary, and their names


def _without_stack_traces(graph: bytes) -> bytes:
    """Return the graph without the exporter's notes on where each part came from."""
    import onnx  # late, since it takes half a second and most commands export no graph

    model = onnx.load_from_string(graph)
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # stack traces, with this machine's paths
        part.doc_string = ""
    return model.SerializeToString()


def with_torchscript_exporter(
    module: nn.Module, example: tuple[Tensor, ...], inputs: Sequence[str], output: str, axes: Axes
) -> bytes:
    """Return a module's graph from torch's older exporter, which starts seconds sooner.

    That exporter is deprecated, and cannot see control flow that depends on values.
    """
    content = io.BytesIO()
    varying = {name: dict(axes) for name in inputs}
    if 0 in axes:
        varying[output] = {0: axes[0]}
    with warnings.catch_warnings(), log_level(logging.ERROR, "torch.onnx"):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            example,
            content,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=[output],
            dynamic_axes=varying,
            opset_version=20,
            dynamo=False,
        )
    return _without_stack_traces(content.getvalue())


def with_dynamo_exporter(
    module: nn.Module, example: tuple[Tensor, ...], inputs: Sequence[str], output: str, axes: Axes
) -> bytes:
    """Return a module's graph from torch's newer exporter. Its `forward` must take its inputs as `*arrays`."""
    with warnings.catch_warnings(), log_level(logging.ERROR, "torch.onnx"):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module,
            example,
            input_names=inputs,
            output_names=[output],
            dynamic_shapes=(tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in example),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return _without_stack_traces(program.model_proto.SerializeToString())


def traced(module: nn.Module, example: tuple[Tensor, ...], inputs: Sequence[str], output: str, axes: Axes) -> bytes:
    """Return the graph of a built-in module, whose control flow is fixed, from the quickest exporter that works."""
    with suppress(Exception):
        return with_torchscript_exporter(module, example, inputs, output, axes)
    return with_dynamo_exporter(module, example, inputs, output, axes)


def score_graph(module: nn.Module, example: Mapping[str, Tensor], what: str, *, is_built_in: bool) -> bytes:
    """Return a graph from `(rows, width)` for each branch to a score. `what` names the module in an error.

    A user's module gets the newer exporter, since its control flow may depend on values.
    """
    exporter = traced if is_built_in else with_dynamo_exporter
    try:
        return exporter(module, tuple(example.values()), list(example), "score", {0: "rows"})
    except Exception as error:
        raise InputError(f"{what} cannot run as an ONNX graph: {str(error)[:400]}") from error
