"""Several devices, and several kinds of memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, normal, on_four_devices

KINDS = ["device", "pinned_host", "unpinned_host"]


def place(kind, index=0):
    return SingleDeviceSharding(jax.devices()[index], memory_kind=kind)


def compare_on_meshes(program, order=(0, 1, 2, 3), tolerance=2e-5):
    def on(platform):
        return program(Mesh(np.array(jax.devices(platform))[list(order)].reshape(2, 2), ("a", "b")))

    assert_close(on("greenroom"), on("cpu"), tolerance)


@pytest.mark.parametrize("source", KINDS)
@pytest.mark.parametrize("target", KINDS)
def test_arrays_move_between_memories_and_devices(source, target):
    moved = jax.device_put(jax.device_put(normal(5, 3), place(source)), place(target, -1))
    assert moved.sharding == place(target, -1)
    np.testing.assert_array_equal(moved, normal(5, 3))


def test_a_function_takes_and_gives_host_memory():
    def double(x):
        return 2 * jax.device_put(x, jax.memory.Space.Device)

    x = jax.device_put(normal(8), place("pinned_host"))
    y = jax.jit(double, out_shardings=place("pinned_host"), donate_argnums=0)(x)
    assert y.sharding.memory_kind == "pinned_host" and x.is_deleted()
    np.testing.assert_array_equal(y, 2 * normal(8))


@on_four_devices
def test_a_function_runs_where_its_argument_is():
    for device in jax.devices():
        y = jax.device_put(normal(3), device) + 1
        assert y.devices() == {device}
        np.testing.assert_array_equal(y, normal(3) + 1)


@on_four_devices
def test_pmap_with_collectives():
    def f(x):
        shifted = lax.ppermute(x, "i", [(i, (i + 1) % 4) for i in range(4)])
        return lax.psum(x, "i"), lax.pmax(x, "i"), lax.all_gather(x, "i"), shifted, lax.axis_index("i")

    ours, theirs = (jax.pmap(f, "i", devices=jax.devices(name))(normal(4, 6)) for name in ("greenroom", "cpu"))
    assert_close(ours, theirs)


@on_four_devices
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_shard_map_on_two_axes(order):
    def f(x, w):
        product = x @ w
        exchanged = lax.all_to_all(x, "a", 1, 0, tiled=True)
        scattered = lax.psum_scatter(product, "b", scatter_dimension=1, tiled=True)
        return lax.psum(product, "b"), scattered, exchanged, x.T, lax.pmean(x.sum(), ("a", "b"))

    def program(mesh):
        specs = {"in_specs": (P("a", "b"), P("b")), "out_specs": (P("a"), P("a", "b"), P(("b", "a")), P("b", "a"), P())}
        results = jax.jit(jax.shard_map(f, mesh=mesh, **specs))(normal(8, 12), normal(12, 6))
        return results, [[shard.data for shard in result.addressable_shards] for result in results]

    compare_on_meshes(program, order)


@on_four_devices
def test_data_parallel_training():
    def step(w, x, y):
        value, gradient = jax.value_and_grad(lambda w: lax.pmean(((jnp.tanh(x @ w) - y) ** 2).mean(), ("a", "b")))(w)
        return w - 0.5 * gradient, value

    def program(mesh):
        rows = P(("a", "b"))
        train = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=(P(), rows, rows), out_specs=P()), donate_argnums=0)
        w = jax.device_put(normal(6, 2), NamedSharding(mesh, P()))
        x, y = jax.device_put((normal(32, 6), normal(32, 2)), NamedSharding(mesh, rows))
        for _ in range(10):
            w, value = train(w, x, y)
        return w, value, w + 1

    compare_on_meshes(program)


@on_four_devices
def test_a_sharded_function_may_have_no_results():
    nothing = jax.shard_map(lambda x: (), mesh=Mesh(jax.devices()[:4], "a"), in_specs=P("a"), out_specs=())
    assert nothing(normal(8)) == ()


def test_a_program_compiles_for_devices_that_are_not_there():
    devices = topologies.get_topology_desc("1x2x4", "greenroom").devices
    assert [device.process_index for device in devices] == [0] * 4 + [1] * 4
    mesh = Mesh(devices, "a")
    total = jax.jit(jax.shard_map(lambda x: lax.psum(x, "a"), mesh=mesh, in_specs=P("a"), out_specs=P()))
    compiled = total.lower(jax.ShapeDtypeStruct((64,), np.float32, sharding=NamedSharding(mesh, P("a")))).compile()
    assert compiled.memory_analysis().argument_size_in_bytes == 32


@on_four_devices
def test_factorisations_inside_shard_map():
    def each(a):
        return jnp.linalg.inv(a), jnp.linalg.svd(a, compute_uv=False)

    a = normal(4, 3, 3) + 4 * np.eye(3, dtype=np.float32)
    spread = jax.shard_map(each, mesh=Mesh(jax.devices()[:4], "x"), in_specs=P("x"), out_specs=P("x"))
    assert_close(jax.jit(spread)(a), (np.linalg.inv(a), np.linalg.svd(a, compute_uv=False)))
