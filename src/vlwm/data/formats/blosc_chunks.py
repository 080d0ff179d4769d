"""Single frames out of large Blosc chunks.

The published files keep 100 frames to a chunk, and HDF5 unpacks a whole chunk to give one frame. Blosc
compresses a chunk as independent blocks, so the two or three that hold a frame can be unpacked alone.
"""

import struct
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
from numcodecs import blosc

_HEADER = struct.Struct("<4B3i")  # two versions, flags, item size; unpacked, block and packed sizes
_STORED_RAW = 0x02


class BloscChunks:
    @staticmethod
    def can_read(column: h5py.Dataset) -> bool:
        properties = column.id.get_create_plist()
        filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
        whole_frames = bool(filters) and column.chunks[0] > 1 and column.chunks[1:] == column.shape[1:]
        return whole_frames and filters == [hdf5plugin.BLOSC_ID] and column.dtype == np.uint8

    def __init__(self, column: h5py.Dataset, path: Path) -> None:
        self.path, self.rows_per_chunk = path.resolve(), column.chunks[0]
        self.frame_bytes = int(np.prod(column.shape[1:]))
        self.chunks: dict[int, h5py.h5d.StoreInfo] = {}
        column.id.chunk_iter(lambda info: self.chunks.update({info.chunk_offset[0] // self.rows_per_chunk: info}))

    def read_into(self, frames: np.ndarray, first_row: int) -> None:
        """Fill `frames` with successive rows. Damage raises OSError, as it does in HDF5."""
        target = frames.reshape(-1)
        position = first_row * self.frame_bytes
        while len(target):
            chunk, start = divmod(position, self.rows_per_chunk * self.frame_bytes)
            length = min(len(target), self.rows_per_chunk * self.frame_bytes - start)
            try:
                target[:length] = np.frombuffer(self._unpack(self.chunks[chunk], start, length), np.uint8)
            except (KeyError, ValueError, RuntimeError, ArithmeticError, struct.error) as error:
                raise OSError(f"chunk {chunk} cannot be unpacked ({error!r})") from None
            target, position = target[length:], position + length

    def _unpack(self, chunk: h5py.h5d.StoreInfo, start: int, length: int) -> bytes | memoryview:
        with self.path.open("rb", buffering=0) as file:

            def read(offset: int, count: int) -> bytes:
                if not 0 <= offset <= offset + count <= chunk.size:
                    raise ValueError("an offset points outside the chunk")
                file.seek(chunk.byte_offset + offset)
                return file.read(count)

            if chunk.filter_mask:  # HDF5 stores a chunk as it is if it will not shrink
                return read(start, length)
            *kind, size, block, packed_size = _HEADER.unpack(read(0, _HEADER.size))
            if size != self.rows_per_chunk * self.frame_bytes:
                raise ValueError("its header gives the wrong size")
            if kind[2] & _STORED_RAW:
                return read(_HEADER.size + start, length)
            starts = np.frombuffer(read(_HEADER.size, 4 * -(-size // block)), "<i4")
            # A short last block cannot stand alone, so the one before it comes too.
            first, last = min(start // block, max(0, size // block - 1)), -(-(start + length) // block)
            wanted, edges = starts[first:last], np.sort(np.append(starts, packed_size))
            low, high = int(wanted.min()), int(edges[np.searchsorted(edges, wanted.max(), "right")])
            body = read(low, high - low)
        # Dress the blocks as a small chunk of their own.
        table_end = _HEADER.size + wanted.nbytes
        header = _HEADER.pack(*kind, min(size, last * block) - first * block, block, table_end + len(body))
        unpacked = blosc.decompress(header + (wanted - low + table_end).astype("<i4").tobytes() + body)
        return memoryview(unpacked)[start - first * block :][:length]
