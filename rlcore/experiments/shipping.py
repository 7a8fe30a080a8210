"""Packs a job so that a worker needs none of the user's files, and names it by its content."""

import io
import marshal
import pickle
import sys
from contextlib import ExitStack
from dataclasses import replace
from types import CodeType
from typing import Any

import cloudpickle

from rlcore.experiments.fingerprint import Fingerprint
from rlcore.experiments.job import Job, versions


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Keep the name of each function's file, which cloudpickle drops, for tracebacks."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(job: Job, description: str) -> tuple[str, bytes]:
    """Return a name that changes whenever the job's results might, and the job as bytes."""
    try:
        found = Fingerprint(job)
        name = Fingerprint((found.digest, versions(found.packages))).digest[:32]
        # By value, a worker runs the very code and values that the name stands for.
        with ExitStack() as registered:
            for module in found.modules - cloudpickle.list_registry_pickle_by_value():
                if str(getattr(sys.modules.get(module), "__file__", "")).endswith(".py"):
                    cloudpickle.register_pickle_by_value(sys.modules[module])
                    registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[module])
            file = io.BytesIO()
            _Pickler(file).dump(replace(job, specs=found.specs, packages=found.packages))
            return name, file.getvalue()
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"{description} can't be sent to a worker: {error}. Create that object inside the "
            "function that uses it"
        ) from error
