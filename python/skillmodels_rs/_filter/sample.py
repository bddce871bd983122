"""A data set, kept in the order and on the devices where the filter runs best."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from skillmodels_rs import _dispatch, _info
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._filter.passes import Pass, Passes


def last_measured(model: Model, data: Data) -> NDArray[np.intp]:
    """Each individual's last period with a measurement, or −1."""
    present = np.isfinite(data.measurements)
    last = len(model.periods) - 1 - present[:, ::-1].argmax(axis=1)
    periods: NDArray[np.intp] = np.where(present.any(axis=1), model.periods[last], -1)
    return periods


def _jax_device(passes: Passes, mesh: Mesh | None) -> Any:
    """The first device that holds the data, or None if the filter needs no JAX."""
    if mesh is not None:
        return mesh.devices.flat[0]
    default = jax.local_devices()[0]
    if _info.is_cuda(default) and not os.environ.get("SKILLMODELS_RS_DEVICE"):
        return default
    return None if passes.is_fused else jax.local_devices(backend="cpu")[0]


class Sample:
    """Runs passes on NumPy parameters, and returns rows in the data's own order."""

    def __init__(self, model: Model, data: Data, mesh: Mesh | None = None) -> None:
        self.passes, self._mesh = Passes(model), mesh
        n_obs, n_shards = len(data.measurements), 1 if mesh is None else mesh.size
        # A tile stops after its last measurement, so leavers should share tiles. Dealing
        # the rows out in turn gives each shard the same work.
        order = np.argsort(-last_measured(model, data), kind="stable")
        order = np.append(order, np.full(-n_obs % n_shards, n_obs))
        order = order.reshape(-1, n_shards).T.ravel()
        self._places = np.argsort(order)[:n_obs]
        data = Data(*(x.take(order, 0, mode="clip").astype(np.float64) for x in data))
        # A row that only pads a shard has no measurement, and so no gradient.
        data.measurements[order == n_obs] = np.nan

        self._device = _jax_device(self.passes, mesh)
        if self._device is not None:
            _dispatch.require_x64()
            data = Data(*(self._placed(x, per_row=True) for x in data))
        self._data = data
        self._compiled: dict[Pass, Callable[..., Any]] = {}

    def __call__(self, name: Pass, params: NDArray[np.float64]) -> list[Any]:
        if self._device is not None:
            _dispatch.require_jax()
            if name not in self._compiled:
                self._compiled[name] = jax.jit(self._sharded(name))
            results = self._compiled[name](self._data, self._placed(params, per_row=False))
            rows, *sums = map(np.array, results)
        else:
            rows, *sums = self.passes.run(name, self._data, params)
        return [rows.take(self._places, 0), *sums]

    def path(self) -> str:
        """Where the passes run, in words."""
        form = "fused" if self.passes.is_fused else "step by step"
        device = _info.host_device() if self._device is None else _info.jax_device(self._device)
        on_gpu = device.startswith("the GPU") and self.passes.is_fused
        if on_gpu and self.passes.kernels["gradient"].runner().ptx() is None:
            device = "the CPU, as the GPU kernels do not cover this model"
        shards = "" if self._mesh is None else f", over {self._mesh.size} devices"
        return f"{form}, on {device}{shards}"

    def _placed(self, array: NDArray[np.float64], *, per_row: bool) -> Any:
        if self._mesh is None:
            return jax.device_put(array, self._device)
        spec = PartitionSpec(self._mesh.axis_names) if per_row else PartitionSpec()
        sharding = NamedSharding(self._mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def _sharded(self, name: Pass) -> Callable[..., Any]:
        if self._mesh is None:
            return partial(self.passes.run, name)
        axes = self._mesh.axis_names

        def on_shard(data: Data, params: jax.Array) -> list[Any]:
            rows, *sums = self.passes.run(name, data, params)
            return [
                jax.lax.all_gather(rows, axes, tiled=True),
                *jax.lax.psum(sums, axes),
            ]

        return jax.shard_map(
            on_shard,
            mesh=self._mesh,
            in_specs=(PartitionSpec(axes), PartitionSpec()),
            out_specs=PartitionSpec(),
            check_vma=False,
        )
