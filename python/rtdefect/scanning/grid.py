"""Where the windows lie on a strip."""

from dataclasses import dataclass

from rtdefect.data.frames import FrameSpec

Pair = tuple[int, int]  # down, across

DENSE_BLOCK_CELLS = 16  # engines are compiled for this, so it can never change


@dataclass(frozen=True)
class Grid:
    """Cells tile the shrunk strip from its top left corner, and each is judged by the window around it.

    Lengths are in shrunk pixels. The network runs on blocks: a square of cells, and the halo that their
    windows add.
    """

    shrink: int
    window: Pair
    stride: Pair
    block_cells: int
    band_cells: int  # rows of cells that are collected before they are scanned

    @classmethod
    def dense(cls, window_px: int, stride_px: int, shrink: int) -> "Grid":
        return cls(shrink, (window_px, window_px), (stride_px, stride_px), DENSE_BLOCK_CELLS, DENSE_BLOCK_CELLS)

    @classmethod
    def tiled(cls, spec: FrameSpec) -> "Grid":
        """Tiles of the training pictures' size, overlapping by half, each run by itself."""
        height, width = spec.trained_height_px, spec.trained_width_px
        return cls(1, (height, width), (max(height // 2, 1), max(width // 2, 1)), 1, 2)

    @property
    def lead(self) -> Pair:
        """From a window's corner to its cell's."""
        return (self.window[0] - self.stride[0]) // 2, (self.window[1] - self.stride[1]) // 2

    @property
    def own_rows(self) -> slice:
        """Of a band's camera rows, those that it answers for. The others are halo."""
        return slice(self.lead[0] * self.shrink, (self.lead[0] + self.band_cells * self.stride[0]) * self.shrink)

    @property
    def block(self) -> Pair:
        return self.extent(self.block_cells, self.block_cells)

    def extent(self, rows: int, columns: int) -> Pair:
        """The pixels under the windows of so many cells."""
        return self.window[0] + (rows - 1) * self.stride[0], self.window[1] + (columns - 1) * self.stride[1]
