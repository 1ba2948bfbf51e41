"""Checks the arguments of the public kernels, and sends them to the processor that holds them."""

from typing import Any

import numpy as np

from rtdefect.errors import InputError
from rtdefect.ops import cpu, cuda
from rtdefect.ops.device_arrays import DeviceArray, is_device_array


def intrinsic_mean_attention(x: Any) -> Any:
    """`x * (1 + channel gate * position gate)` for NCHW maps; docs/kernels.md defines the gates.

    A host array gives float32, or float16 for float16. A GPU array gives one of its own kind and type,
    queued on its stream.
    """
    if isinstance(x, np.ndarray) or not is_device_array(x):
        x = _on_host(x, "x", 4)
        y = np.empty(x.shape, np.float32)
        cpu.kernels().attention(x, y)
        return y.astype(np.float16) if x.dtype == np.float16 else y
    maps = _on_device(x, "x", 4)
    images, channels, height, width = maps.shape
    shape, kernels, result = ((images, channels, height * width), cuda.kernels(), maps.empty(maps.shape, maps.dtype))
    if all(shape):
        workspace = maps.empty((kernels.attention_workspace_floats(shape),), np.float32)
        kernels.attention(maps.address, result.address, shape, maps.dtype == np.float16, workspace.address, maps.stream)
    return result.owner


def log_distance(queries: Any, means: Any) -> Any:
    """`‖ln query - ln mean‖` as QxC float32, for positive QxD `queries` and CxD `means`.

    On a GPU, checking the values would stall the stream; there, a bad one gives distances that are not finite.
    """
    if isinstance(queries, np.ndarray) or not is_device_array(queries):
        queries, means = _on_host(queries, "queries", 2), _on_host(means, "means", 2)
        _check_widths(queries, means)
        distances = cpu.kernels().log_distance(queries, means)
        if distances is None:
            raise _not_positive(queries=queries, means=means)
        return distances
    q, m = _on_device(queries, "queries", 2), _on_device(means, "means", 2)
    _check_widths(q, m)
    if q.dtype != m.dtype:
        raise InputError(f"queries are {q.dtype} and means are {m.dtype}; on a GPU, pass one type")
    if m.stream != q.stream:  # from two libraries
        cuda.call("cudaStreamSynchronize", m.stream)
    result = q.empty((q.shape[0], m.shape[0]), np.float32)
    if all(result.shape):
        cuda.kernels().log_distance(
            q.address, q.shape[0], m.address, *m.shape, q.dtype == np.float16, result.address, q.stream
        )
    return result.owner


def _on_host(value: Any, name: str, dimensions: int) -> Any:
    if not isinstance(value, np.ndarray):
        if is_device_array(value):
            raise InputError(f"{name} is on a GPU and the other array is not; put both in one place")
        value = np.asarray(value)
    if value.dtype.kind != "f" or value.ndim != dimensions:
        raise _unusable(name, value, f"{dimensions}-D floating-point values")
    return value if value.dtype == np.float16 else np.ascontiguousarray(value, np.float32)


def _on_device(value: Any, name: str, dimensions: int) -> DeviceArray:
    if not is_device_array(value):
        raise InputError(f"{name} is on the host and the other array is not; put both in one place")
    array = DeviceArray.of(value)
    if array.dtype not in (np.float32, np.float16) or len(array.shape) != dimensions:
        raise _unusable(name, array, f"{dimensions}-D float32 or float16 values")
    return array.dense(name)


def _unusable(name: str, array: Any, wanted: str) -> InputError:
    return InputError(f"{name} is {array.dtype} of shape {array.shape}; pass {wanted}")


def _check_widths(queries: Any, means: Any) -> None:
    if queries.shape[1] != means.shape[1]:
        raise InputError(f"queries are {queries.shape} and means are {means.shape}; their widths must agree")


def _not_positive(**arrays: Any) -> InputError:
    name, array, (row, column) = next(
        (name, array, place)
        for name, array in arrays.items()
        for place in np.argwhere(~(np.isfinite(array) & (array > 0)))
    )
    return InputError(
        f"{name}[{row}, {column}] is {array[row, column]}; the log distance needs positive, finite values, "
        "so add a small epsilon to features that can be zero"
    )
