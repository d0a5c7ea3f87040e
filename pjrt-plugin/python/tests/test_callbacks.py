"""Host callbacks."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src import config
from jax.experimental import checkify, io_callback
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from support import assert_close, compare, normal, on_four_devices, run


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def on_each(function):
    mesh = Mesh(jax.devices()[:4], "x")
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))


def test_prints_keep_their_order_in_loops_and_branches(capsys):
    def step(total, i):
        lax.cond(i % 2 == 0, lambda: jax.debug.print("even {}", i, ordered=True), lambda: None)
        jax.debug.print("total {} {}", total, i > 1, ordered=True)
        return total + i, None

    def goes_on(x):
        jax.debug.print("test {}", x)
        return x < 5

    @jax.jit
    def program(start):
        jax.debug.print("start", ordered=True)
        return lax.while_loop(goes_on, lambda x: x + 1, lax.scan(step, start, jnp.arange(3))[0])

    assert program(1) == 5
    expected = ["start", "even 0", "total 1 False", "total 1 False", "even 2", "total 2 True", "test 4", "test 5"]
    assert capsys.readouterr().out.splitlines() == expected


def test_a_long_loop_feeds_results_back():
    seen = []

    def visit(x):
        seen.append(x)
        return (np.asarray(x) * 3) % 1001

    def program():
        seen.clear()
        last = lax.fori_loop(0, 1500, lambda i, x: io_callback(visit, like(x), x + i, ordered=True), jnp.int32(1))
        return last, np.array(seen)

    compare(program)


@pytest.mark.parametrize("method", ["sequential", "expand_dims"])
def test_a_pure_callback_under_vmap_and_grad(method):
    @jax.custom_jvp
    def sine(x):
        return jax.pure_callback(np.sin, like(x), x, vmap_method=method)

    sine.defjvps(lambda tangent, _, x: tangent * jax.pure_callback(np.cos, like(x), x, vmap_method=method))
    compare(lambda: jax.jit(jax.vmap(jax.value_and_grad(lambda x: sine(2 * x).sum())))(normal(3, 2)))


def test_every_kind_of_array_goes_both_ways():
    arrays = [normal(3, 5).astype(kind) for kind in (bool, np.int8, np.uint16, jnp.bfloat16, np.float32)]
    arrays += [normal(3, 5).astype(kind) for kind in (jnp.int4, jnp.float4_e2m1fn, jnp.float8_e5m2)]
    arrays += [normal(2, 3) + 1j * normal(3, 2).T]
    arrays += [np.zeros((0, 2), np.float32), np.int32(7), normal(600_000)]

    def echo(*arrays):
        return [np.asarray(x).T for x in arrays]

    shapes = [like(x.T) for x in arrays]
    assert_close(jax.jit(lambda *arrays: jax.pure_callback(echo, shapes, *arrays))(*arrays), echo(*arrays), 0)


def test_a_callback_may_keep_its_arguments_and_use_the_device():
    kept, table = [], jnp.arange(4.0)

    def visit(x):
        kept.append(x)
        return np.asarray(table * 2)

    call = jax.jit(lambda x: io_callback(visit, like(table), x))
    results = [call(jnp.full(64, number)) for number in range(8)]
    assert_close(kept, [np.full(64, number, np.int32) for number in range(8)])
    assert_close(results[-1], 2 * np.arange(4, dtype=np.float32))


def refuse_threes(x):
    if (np.asarray(x) == 3).any():
        raise KeyError("no threes")
    return x


def test_an_exception_fails_its_call_and_no_other():
    def step(_, x):
        return io_callback(refuse_threes, like(x), x + 1, ordered=True)

    count = jax.jit(lambda n: lax.fori_loop(0, n, step, jnp.int32(0)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="no threes"):
        count(5)
    assert count(2) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="no threes"):
        jax.jit(lambda x: jax.debug.callback(refuse_threes, x))(3)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Incorrect output shape"):
        jax.pure_callback(lambda: np.zeros(2, np.float32), like(normal(3)))
    jax.effects_barrier()


def test_checkify():
    def root(x):
        checkify.check(x >= 0, "{} is negative", x)
        return jnp.sqrt(x)

    assert "-1.0 is negative" in jax.jit(checkify.checkify(root))(-1.0)[0].get()
    with config.xla_runtime_errors(True):
        assert jax.jit(root)(4.0) == 2
        with pytest.raises(jax.errors.JaxRuntimeError, match="-1.0 is negative"):
            jax.jit(lambda x: root(x))(-1.0)


@on_four_devices
def test_each_device_calls_between_its_collectives():
    seen = []

    def each(x):
        total = lax.psum(jax.pure_callback(np.square, like(x), x), "x")
        jax.debug.callback(lambda *values: seen.append([value.item() for value in values]), lax.axis_index("x"), total)
        return total + x

    for spread in (on_each(each), jax.pmap(each, "x", devices=jax.devices()[:4])):
        seen.clear()
        assert np.asarray(spread(np.arange(4))).tolist() == [14, 15, 16, 17]
        assert sorted(seen) == [[index, 14] for index in range(4)]


@on_four_devices
@pytest.mark.parametrize("index", [0, 2])
def test_a_partitioned_program_calls_once_with_whole_arrays(index):
    devices, seen, sums = jax.devices()[:4], [], []

    def visit(x):
        seen.append(x)
        return np.flip(x), np.int32(len(seen))

    def step(_, x):
        where = jax.sharding.SingleDeviceSharding(devices[index])
        flipped, count = io_callback(visit, (like(x), like(np.int32(0))), x * 2, sharding=where, ordered=True)
        jax.debug.callback(sums.append, x.sum())
        return flipped + x + count

    x = jax.device_put(np.arange(8), jax.NamedSharding(Mesh(devices, "x"), P("x")))
    last = jax.jit(lambda x: lax.fori_loop(0, 2, step, x))(x)
    assert [each.tolist() for each in seen] == [list(range(0, 16, 2)), list(range(30, 14, -2))]
    assert (np.asarray(last).tolist(), [each.item() for each in sums]) == (list(range(33, 41)), [28, 92])


@on_four_devices
def test_ordered_callbacks_inside_shard_map():
    seen = []

    def each(x):
        for step in range(2):
            io_callback(lambda x, step=step: seen.append((x.item(), step)), None, x, ordered=True)
        return x

    on_each(each)(np.arange(4))
    assert sorted(seen, key=lambda pair: pair[0]) == [(device, step) for device in range(4) for step in range(2)]


@on_four_devices
def test_callbacks_of_different_devices_can_wait_for_each_other():
    barrier = threading.Barrier(4)

    def meet(x):
        barrier.wait(timeout=120)
        return x

    assert np.asarray(on_each(lambda x: io_callback(meet, like(x), x))(np.arange(4))).tolist() == [0, 1, 2, 3]


@on_four_devices
def test_an_exception_on_one_device_fails_all_and_the_next_call_works():
    total = on_each(lambda x: lax.psum(io_callback(refuse_threes, like(x), x), "x"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="no threes"):
        total(np.arange(4))
    assert np.asarray(total(np.ones(4, np.int32))).tolist() == [4] * 4


@on_four_devices
def test_collectives_inside_a_callback_between_collectives_are_refused():
    total = on_each(lambda x: lax.psum(x, "x"))
    nested = on_each(lambda x: lax.psum(io_callback(lambda: np.asarray(total(np.arange(4)))[:1], like(x)), "x"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="may not run another such program"):
        nested(np.arange(4))


def test_a_program_that_names_only_the_plugin_prints_and_exits(tmp_path):
    source = """
        import atexit
        report = jax.jit(lambda x: jax.debug.print("got {}", x))
        atexit.register(report, 2)
        jax.debug.print("eager {}", jnp.int32(0))
        report(1)
        print(jax.default_backend())
    """
    assert run(tmp_path, source) == "eager 0\ngot 1\ngreenroom\ngot 2\n"
