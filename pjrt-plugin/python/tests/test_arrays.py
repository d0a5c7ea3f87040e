"""Arrays: their way to the device and back, donation, and their end."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from support import normal


@partial(jax.jit, donate_argnums=0)
def increment(x):
    return x + 1


VIEWS = {
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], (2, *x.shape)),
    "transposed": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[1::2, ::-2, 1:],
    "one value": lambda x: np.broadcast_to(x[1, 1, 1], (3, 3)),
    "empty": lambda x: x[::-1, :0],
    "scalar": lambda x: x[1, 2, 3, ...],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(3, 4, 5), (130, 70, 300)])
def test_any_numpy_view_arrives_as_it_reads(view, shape):
    x = VIEWS[view](normal(*shape))
    np.testing.assert_array_equal(jax.device_put(x), x, strict=True)
    if x.size < 1000:
        np.testing.assert_array_equal(jax.jit(jnp.negative)(x), -x, strict=True)


@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "uint2", "int8", "uint16", "float8_e4m3fn", "bfloat16", "float16", "complex64"]
)
def test_each_element_type_comes_back(dtype):
    x = (np.arange(15).reshape(3, 5) % 4).astype(jnp.dtype(dtype))[:, ::-1]
    assert np.asarray(jax.device_put(x)).tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", ["int2", "int4", "uint2", "uint4", "float4_e2m1fn"])
def test_every_sub_byte_value_arrives(dtype):
    x = np.arange(-8, 8).astype(jnp.dtype(dtype))
    # Negating an integer sets the bits above it, which converting leaves clear.
    for values in (x, -x):
        assert np.asarray(jax.device_put(values)).tolist() == values.tolist()


def test_the_host_array_may_change_once_it_has_been_put():
    x = np.ones(1 << 22, np.float32)
    on_device = jax.device_put(x)
    x[:] = 2
    assert (np.asarray(on_device) == 1).all()


def test_a_donated_array_becomes_the_result():
    x = jnp.arange(1000.0)
    address = x.unsafe_buffer_pointer()
    y = increment(x)
    assert y.unsafe_buffer_pointer() == address
    with pytest.raises(RuntimeError, match="deleted"):
        x + 1
    with pytest.raises((RuntimeError, ValueError), match="deleted|donated"):
        increment(x)
    np.testing.assert_array_equal(y, np.arange(1, 1001))


def test_an_array_cannot_be_donated_twice_in_a_call():
    both = jax.jit(lambda x, y: (x + 1, y + 2), donate_argnums=(0, 1))
    x = jnp.zeros(4)
    with pytest.raises(jax.errors.JaxRuntimeError, match="donate"):
        both(x, x)
    np.testing.assert_array_equal(x, 0)


def test_of_threads_that_race_a_donation_one_wins():
    threads = 6
    barrier = threading.Barrier(threads)

    def attempt(function, x):
        barrier.wait()
        try:
            return np.asarray(function(x))
        except (RuntimeError, ValueError) as error:
            assert "delete" in str(error) or "donate" in str(error), error
            return None

    double = jax.jit(lambda x: 2 * x)
    increment(double(jnp.zeros(64)))
    with ThreadPoolExecutor(threads) as pool:
        for value in range(100):
            x = jax.device_put(np.full(64, value, np.float32))
            results = list(pool.map(attempt, [increment, double] * (threads // 2), [x] * threads))
            winners = [result for result in results[::2] if result is not None]
            assert len(winners) == 1 and (winners[0] == value + 1).all()
            assert all(result is None or (result == 2 * value).all() for result in results[1::2])


def test_statistics_follow_arrays():
    device = jax.devices()[0]
    before = device.memory_stats()["bytes_in_use"]
    x = jax.device_put(np.zeros(1 << 20, np.uint8)).block_until_ready()
    stats = device.memory_stats()
    assert stats["bytes_in_use"] == before + (1 << 20) <= stats["peak_bytes_in_use"] <= stats["bytes_limit"]
    x.delete()
    assert device.memory_stats()["bytes_in_use"] == before


def test_an_executable_is_measured_and_stored():
    compiled = increment.lower(np.zeros(256, np.float32)).compile()
    sizes = compiled.memory_analysis()
    assert (sizes.argument_size_in_bytes, sizes.output_size_in_bytes, sizes.alias_size_in_bytes) == (1024,) * 3
    stored = pickle.loads(pickle.dumps(serialize_executable.serialize(compiled)))
    loaded = serialize_executable.deserialize_and_load(*stored, execution_devices=jax.devices()[:1])
    x = jnp.ones(256)
    np.testing.assert_array_equal(loaded(x), 2)
    assert x.is_deleted()
