"""Automatic partitioning, beside JAX's CPU backend under the same shardings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_programs
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, normal, on_four_devices

pytestmark = on_four_devices


def compare_sharded(program, kind=AxisType.Auto, tolerance=2e-5):
    """Runs a program in a 2 by 2 mesh of each platform. The results must have the same values and pieces."""
    results = []
    for platform in ("greenroom", "cpu"):
        mesh = Mesh(np.reshape(jax.devices(platform)[:4], (2, 2)), ("a", "b"), axis_types=(kind, kind))
        with jax.set_mesh(mesh):
            results.append(jax.tree.leaves(program()))
    for ours, theirs in zip(*results, strict=True):
        assert {device.platform for device in ours.devices()} == {"greenroom"}
        assert ours.sharding._to_xla_hlo_sharding(ours.ndim) == theirs.sharding._to_xla_hlo_sharding(theirs.ndim)
        for own, other in zip(ours.addressable_shards, theirs.addressable_shards, strict=True):
            assert_close(own.data, other.data, tolerance)


def put(shape, *spec):
    return jax.device_put(normal(*shape), P(*spec))


@pytest.mark.parametrize("seed", range(240))
def test_a_random_program_under_random_shardings(seed):
    random_programs.check(seed)


@pytest.mark.parametrize("extreme", [jnp.max, jnp.min])
def test_a_nan_on_any_device_reaches_an_extreme(extreme):
    x = normal(8, 5).copy()
    x[[0, 3, 4, 7], range(4)] = np.nan
    rows = NamedSharding(Mesh(jax.devices("greenroom")[:4], ("a",)), P("a"))
    np.testing.assert_array_equal(extreme(jax.device_put(x, rows), 0), getattr(x, extreme.__name__)(0))


PROGRAMS = {
    "product": lambda: jax.jit(lambda x, w: jnp.tanh(x @ w))(put((8, 4), "a"), put((4, 6), None, "b")),
    "summed product": lambda: jax.jit(jnp.matmul)(put((8, 4), "a", "b"), put((4, 6), "b")),
    "eager": lambda: (put((8, 4), "a", "b") * 2).mean(0)[1:3],
    "softmax": lambda: jax.jit(jax.nn.softmax)(put((4, 8), "a", "b")),
    "random": lambda: jax.jit(
        lambda: lax.with_sharding_constraint(jax.random.normal(jax.random.key(0), (8, 8)), P("b"))
    )(),
    "keys": lambda: jax.jit(jax.vmap(jax.random.uniform))(
        jax.device_put(jax.random.split(jax.random.key(1), 8), P("a"))
    ),
    "out_shardings": lambda: jax.jit(lambda x: (x, x.T), out_shardings=(P("b", "a"), P()))(put((4, 8), ("a", "b"))),
    "unconstrained": lambda: jax.jit(lambda x: lax.with_sharding_constraint(x + 1, P(P.UNCONSTRAINED, "b")))(
        put((4, 8), "a")
    ),
    "uneven": lambda: jax.jit(lambda x: lax.with_sharding_constraint(x[:7, :3], P("a", "b")).var())(put((8, 4), "b")),
    "embedding": lambda: jax.jit(lambda table, at: table[at])(
        put((8, 4), "b"), jax.device_put(np.array([7, 0, 3, 3]), P("a"))
    ),
    "scan": lambda: jax.jit(lambda x, ws: lax.scan(lambda x, w: (jnp.tanh(x @ w), x), x, ws))(
        put((4, 4), "a"), put((3, 4, 4), None, None, "b")
    ),
    "solve": lambda: jax.jit(lambda x: jnp.linalg.cholesky(x @ x.mT + jnp.eye(3)))(put((4, 3, 3), "a")),
    "bitcast": lambda: jax.jit(lambda x: lax.bitcast_convert_type(x, np.int32))(
        jax.device_put(np.arange(4, dtype=np.uint8), P("a"))
    ),
    "complex": lambda: jax.jit(lambda x, y: jnp.abs((jnp.fft.fft(x + 1j * y) * x).sum(0)))(
        put((4, 8), "a", "b"), put((4, 8), "a", "b")
    ),
    "empty": lambda: jax.jit(lambda x, y: x.sum(1) + y)(put((4, 0), "a"), put((4,), "a")),
}


@pytest.mark.parametrize("shardy", [True, False])
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_have_the_values_and_the_shardings_that_xla_gives(name, shardy):
    with random_programs.shardy(shardy):
        compare_sharded(PROGRAMS[name])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, jnp.bfloat16, np.complex64, jnp.int4, jnp.float8_e4m3fn])
def test_every_kind_of_element_is_resharded_and_picked(dtype):
    def move(x, at):
        crossed = lax.with_sharding_constraint(x, P(None, ("b", "a")))
        swapped = lax.with_sharding_constraint(x, P(("b", "a")))
        return crossed, swapped, lax.with_sharding_constraint((x[at], x), P())

    x = (np.arange(36 * 4).reshape(12, 12) % 7).astype(dtype)
    with jax.set_mesh(Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("a", "b"), axis_types=(AxisType.Auto,) * 2)):
        results = jax.jit(move)(jax.device_put(x, P(("a", "b"))), 7)
    for result, expected in zip(jax.tree.leaves(results), [x, x, x[7], x], strict=True):
        np.testing.assert_array_equal(np.asarray(result).astype(np.complex64), expected.astype(np.complex64))


def test_a_cut_array_becomes_partial_sums_where_it_lies():
    def program():
        return jax.jit(lambda x: x, out_shardings=P(unreduced={"a", "b"}))(put((8,), ("a", "b")))

    compare_sharded(program, AxisType.Explicit)


def test_an_explicit_mesh_keeps_partial_sums_until_they_are_resharded():
    @jax.jit
    def step(x, w):
        partial = jnp.einsum("ij,jk", x, w, out_sharding=P("a", unreduced={"b"}))
        return partial + partial, jax.reshard(partial, P("a", "b"))

    def program():
        twice, total = step(put((8, 4), "a", "b"), put((4, 6), "b"))
        return twice, total, jax.jit(lambda x: jax.reshard(x, P()))(twice)

    compare_sharded(program, AxisType.Explicit)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_shard_map_may_leave_an_axis_to_the_partitioner_and_nest(kind):
    def outer(x):
        inner = jax.shard_map(
            lambda x: x * lax.axis_index("b"), in_specs=P(None, "b"), out_specs=P(None, "b"), axis_names={"b"}
        )
        return lax.psum(inner(jnp.sin(x)), "a") + x.sum(1, keepdims=True)

    mapped = jax.jit(lambda x: jax.shard_map(outer, in_specs=P("a"), out_specs=P("a"), axis_names={"a"})(x * 2) + 1)
    compare_sharded(lambda: mapped(put((8, 4), "a", "b")), kind)


def test_the_example_of_the_manual():
    x, w = normal(8, 4), normal(4, 6)
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Auto,) * 2)
    x = jax.device_put(x, NamedSharding(mesh, P("data")))
    w = jax.device_put(w, NamedSharding(mesh, P(None, "model")))
    y = jax.jit(lambda x, w: jnp.tanh(x @ w))(x, w)
    assert y.sharding.spec == P("data", "model")
    assert_close(y, np.tanh(normal(8, 4) @ normal(4, 6)))


def test_arrays_from_pmap_can_be_computed_with():
    x = normal(4, 6)
    out = jax.pmap(lambda x: x * 2)(x)
    assert_close((out.mean(), out[1], out @ out.T), (2 * x.mean(), 2 * x[1], 4 * x @ x.T))


def test_an_array_moves_to_the_same_devices_in_another_order():
    x, devices = normal(8, 4), np.array(jax.devices()[:4])
    placed = jax.device_put(x, NamedSharding(Mesh(devices, "a"), P("a")))
    for order, spec in [([3, 2, 1, 0], P("a")), ([1, 3, 0, 2], P(None, "a"))]:
        target = NamedSharding(Mesh(devices[order], "a"), spec)
        for shard in jax.device_put(placed, target).addressable_shards:
            np.testing.assert_array_equal(shard.data, x[target.devices_indices_map(x.shape)[shard.device]])


def test_a_host_array_is_split_as_the_program_wants_it():
    sharding = NamedSharding(Mesh(jax.devices()[:4], "a"), P("a"))
    double = jax.jit(lambda x: lax.with_sharding_constraint(x, sharding) * 2)
    assert double.lower(normal(8, 4)).compile().memory_analysis().argument_size_in_bytes == 32
    assert_close(double(normal(8, 4)), 2 * normal(8, 4))


def test_a_sharded_argument_can_be_donated():
    x = jax.device_put(normal(8, 4), NamedSharding(Mesh(jax.devices()[:4], "a"), P("a")))
    addresses = lambda x: [shard.data.unsafe_buffer_pointer() for shard in x.addressable_shards]
    before, y = addresses(x), jax.jit(lambda x: x - x.mean(), donate_argnums=0)(x)
    assert x.is_deleted() and addresses(y) == before
    assert_close(y, normal(8, 4) - normal(8, 4).mean())
