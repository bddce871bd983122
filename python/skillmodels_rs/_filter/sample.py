"""A data set, kept where the filter runs best."""

import copy
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from skillmodels_rs import _dispatch, _info, _native
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._filter.passes import Passes

Vector = NDArray[np.float64]
Progress = Callable[[int], object] | None


def load(model: Model, data: Data, mesh: Mesh | None = None) -> "Sample":
    if mesh is not None:
        return InJax(model, data, mesh, mesh.devices.flat[0])
    if not model.is_fused:
        return InJax(model, data, None, jax.local_devices(backend="cpu")[0])
    assert model.description is not None
    return _native.Sample(model.description, model.described_families, *data)


def path(model: Model, sample: "Sample", mesh: Mesh | None) -> str:
    """Where the passes of a fit run, in words."""
    device = _info.jax_device(sample.device) if isinstance(sample, InJax) else _info.host_device()
    on_gpu = device.startswith("the GPU") and model.is_fused
    if on_gpu and Passes(model).kernels["gradient"].runner().ptx() is None:
        device = "the CPU, as the GPU kernels do not cover this model"
    shards = "" if mesh is None else f", over {mesh.size} devices"
    obstacle = model.dynamics.transition and model.dynamics.transition.obstacle
    if obstacle:
        return f"step by step, on {device}{shards}, as {obstacle}"
    return f"fused, on {device}{shards}"


class InJax:
    """Like `_native.Sample`, with the data on JAX's devices."""

    def __init__(self, model: Model, data: Data, mesh: Mesh | None, device: Any) -> None:
        _dispatch.require_x64()
        _dispatch.require_jax()
        self._model, self._mesh, self.device, passes = model, mesh, device, Passes(model)
        self._load(data)

        # Each returns its per-row results, then its sums.
        self._values = self._compiled(lambda rows, x: (passes.values(rows[0], x), ()))
        self._scores = self._compiled(lambda rows, x: (passes.scores(rows[0], x), ()))
        self._gradient = self._compiled(lambda rows, x: passes.gradient(rows[0], x, rows[1]))
        self._curvature = self._compiled(
            lambda rows, x: ((), passes.curvature(rows[0], x[0], rows[1], x[1]))
        )

    def _load(self, data: Data) -> None:
        self._rows, model, mesh = data, self._model, self._mesh
        n_obs, n_shards = len(data.measurements), 1 if mesh is None else mesh.size
        # A tile stops after its last measurement, so leavers should share tiles. Dealing
        # the rows out in turn gives each shard the same work.
        last = np.where(np.isfinite(data.measurements), model.periods, -1).max(axis=1)
        order = np.append(np.argsort(-last, kind="stable"), np.full(-n_obs % n_shards, n_obs))
        self._order = order.reshape(-1, n_shards).T.ravel()
        self._places = np.argsort(self._order)[:n_obs]
        data = Data(*(x.take(self._order, 0, mode="clip") for x in data))
        # A row that only pads a shard has no measurement, and so no gradient.
        data.measurements[self._order == n_obs] = np.nan
        self._data = Data(*(self._placed(x, per_row=True) for x in data))

    def outline(self) -> tuple[str, str, Vector]:
        """The model, its families, and all the data in one table."""
        table = np.hstack([x.reshape(len(x), -1) for x in self._rows])
        return self._model.outline, self._model.described_families, table

    def on(self, table: Vector) -> Self:
        """On other rows. It shares the compiled functions."""
        widths = np.cumsum([x[0].size for x in self._rows])
        parts = np.split(table.reshape(-1, widths[-1]), widths[:-1], axis=1)
        other = copy.copy(self)
        other._load(
            Data(
                *(
                    x.reshape(len(x), *own.shape[1:])
                    for x, own in zip(parts, self._rows, strict=True)
                )
            )
        )
        return other

    def loglikes(self, params: Vector) -> Vector:
        return self._in_own_order(self._values((self._data,), self._placed(params))[0])

    def scores(self, params: Vector) -> Vector:
        return self._in_own_order(self._scores((self._data,), self._placed(params))[0])

    def loglike_and_gradient(self, params: Vector, weights: Vector | None) -> tuple[float, Vector]:
        values, gradient = self._gradient(self._weighted(weights), self._placed(params))
        values = self._in_own_order(values)
        total = values.sum() if weights is None else values[weights > 0] @ weights[weights > 0]
        return float(total), np.array(gradient)

    def curvature(self, params: Vector, weights: Vector | None, direction: Vector) -> Vector:
        both = self._placed(np.stack([params, direction]))
        return np.array(self._curvature(self._weighted(weights), both)[1])

    def _weighted(self, weights: Vector | None) -> tuple[Data, Any]:
        padded = np.append(np.ones(len(self._places)) if weights is None else weights, 0)
        return self._data, self._placed(padded[self._order], per_row=True)

    def _in_own_order(self, rows: Any) -> Vector:
        result: Vector = np.asarray(rows).take(self._places, 0)
        return result

    def _placed(self, array: Vector, *, per_row: bool = False) -> Any:
        _dispatch.require_jax()
        if self._mesh is None:
            return jax.device_put(array, self.device)
        spec = PartitionSpec(self._mesh.axis_names) if per_row else PartitionSpec()
        sharding = NamedSharding(self._mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def _compiled(self, function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        """`function` takes what has rows, and what all rows share."""
        if self._mesh is None:
            return jax.jit(function)
        axes = self._mesh.axis_names

        def on_shard(rows: Any, shared: Any) -> tuple[Any, Any]:
            own, sums = function(rows, shared)
            return jax.lax.all_gather(own, axes, tiled=True), jax.lax.psum(sums, axes)

        specs = PartitionSpec(axes), PartitionSpec()
        return jax.jit(
            jax.shard_map(
                on_shard, mesh=self._mesh, in_specs=specs, out_specs=specs[1], check_vma=False
            )
        )


Sample = _native.Sample | InJax
