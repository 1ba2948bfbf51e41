import numpy as np
from numpy.typing import NDArray

VERDICT: np.dtype[np.void]
NOT_INSPECTED_CODE: int
UNKNOWN_CODE: int
RUNNABLE: dict[str, Kernels]

def has_int8_dot_product() -> bool: ...

class Kernels:
    @property
    def name(self) -> str: ...
    def attention(self, x: NDArray[np.floating], y: NDArray[np.float32]) -> None: ...
    def log_distance(
        self, queries: NDArray[np.floating], means: NDArray[np.floating]
    ) -> NDArray[np.float32] | None: ...

class Decider:
    def __init__(
        self,
        kernels: Kernels,
        means: NDArray[np.float32],
        thresholds: NDArray[np.float32],
        codes: NDArray[np.int32],
        ok_index: int,
        logarithmic: bool,
        temperature: float,
    ) -> None: ...
    def __call__(self, queries: NDArray[np.float32]) -> NDArray[np.void]: ...
