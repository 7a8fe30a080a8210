"""Numba's cache on disk, made safe for processes that start together and for a failing disk."""

import pickle
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Numba names a record's machine code by a count, which each process starts anew. Cached kernels for
# two layouts could then share a name, and a later process would call one in place of the other.
numba.types.Record.mangling_args = property(lambda record: (record.name, ()))


class _LabelledFile(IndexDataCacheFile):  # type: ignore[misc]
    """Keeps its key with each entry.

    Numba numbers a function's entries without a lock. Two processes that compile it for different
    types or processors can take one number, and the index then leads to the other's machine code.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        label, data = super().load(key) or (None, None)
        return data if label == key else None


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache whose troubles cost the time of compiling, and never a run."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _LabelledFile(
            self.cache_path,
            f"{self._impl.filename_base}.{numba.__version__}",
            self._impl.locator.get_source_stamp(),
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled function, or None."""
        with suppress(OSError):
            try:
                return super().load_overload(signature, context)
            except (EOFError, pickle.UnpicklingError):  # cut short, as by a loss of power
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep the compiled function, if the disk allows."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)
