"""What JAX's tools ask of the plugin."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from support import assert_close, normal, on_four_devices, run


def layer(x, w):
    return jnp.tanh(x @ w + 1)


def test_the_text_and_the_costs_last_through_serializing():
    compiled = jax.jit(layer).lower(normal(4, 8), normal(8, 3)).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=jax.devices()[:1]
    )
    for executable in (compiled, loaded):
        assert re.search(r"f32\[4,3\]\{1,0\} dot\(.*lhs_contracting_dims=\{1\}.*test_tools.py", executable.as_text())
        costs = executable.cost_analysis()
        assert (costs["flops"], costs["transcendentals"]) == (2 * 4 * 8 * 3 + 12, 12)
        assert costs["bytes accessed"] == 4 * (32 + 24 + 12)


@on_four_devices
def test_the_text_has_loops_branches_and_collectives():
    def each(x):
        def step(i, y):
            return lax.cond(i % 2 == 0, lambda: lax.psum(y * x, "x") + x, lambda: jnp.sort(y))

        return lax.fori_loop(0, 3, step, x)

    spread = jax.shard_map(each, mesh=Mesh(jax.devices()[:4], "x"), in_specs=P("x"), out_specs=P("x"))
    text = jax.jit(spread).lower(normal(8)).compile().as_text()
    assert all(f" {opcode}(" in text for opcode in ("while", "conditional", "sort"))
    assert re.search(r"f32\[2\]\{0\} all-reduce\(.*replica_groups=\{\{0,1,2,3\}\}", text)


def test_formats_are_row_major_by_default():
    compiled = jax.jit(layer).lower(normal(4, 8), normal(8, 3)).compile()
    formats = [*compiled.input_formats[0], compiled.output_formats, compiled(normal(4, 8), normal(8, 3)).format]
    assert [each.layout.major_to_minor for each in formats] == [(0, 1)] * 4


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int8])
def test_arguments_and_results_take_the_layouts_that_are_asked_for(dtype):
    def laid_out(*order, **options):
        return Format(Layout(order, **options), jax.sharding.SingleDeviceSharding(jax.devices()[0]))

    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    x = jax.device_put(values, laid_out(1, 2, 0))
    step = jax.jit(lambda x: (x + x[:, :1], x), out_shardings=(x.format, laid_out(2, 0, 1)), donate_argnums=0)
    assert "input_output_alias={ {0}: (0, {}, may-alias) }" in step.lower(x).compile().as_text()
    results = step(x)
    assert [each.format.layout.major_to_minor for each in results] == [(1, 2, 0), (2, 0, 1)]
    assert_close(results, (values + values[:, :1], values), 0)
    assert_close((results[0] - results[1])[:, 2], values[:, 0], 0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="can only order the dimensions"):
        jax.jit(lambda x: x, out_shardings=laid_out(0, 1, 2, tiling=((2, 2),)))(values)


def test_a_foreign_function_is_refused_with_its_line():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r'UNIMPLEMENTED: .*test_tools.py:\d+: .*"mine" is not supported'):
        jax.ffi.ffi_call("mine", jax.ShapeDtypeStruct((2,), np.float32))(normal(2))


def test_a_profile_has_the_work_of_its_block_and_no_other(tmp_path):
    def before(x):
        return x + 1

    def inside(x):
        return x * 2

    x = jax.jit(before)(np.ones(8, np.float32))
    for folder in (tmp_path / "first", tmp_path / "second"):
        with jax.profiler.trace(folder):
            jax.jit(inside)(jax.jit(inside)(x))
        jax.jit(before)(x)
        [file] = folder.rglob("*.xplane.pb")
        plane = jax.profiler.ProfileData.from_file(str(file)).find_plane_with_name("/device:GPU:0")
        # Where JAX's own CUDA plugin is installed, its profiler adds a line for each stream.
        events = [event for line in plane.lines if not line.name.startswith("Stream #") for event in line.events]
        assert [event.name for event in events] == ["jit_inside"] * 2
        assert 0 < events[0].duration_ns and events[0].end_ns <= events[1].start_ns


def test_the_persistent_cache_serves_a_second_process(tmp_path):
    source = """
        from jax import monitoring
        monitoring.register_event_listener(lambda event, **_: "cache_hits" in event and print("hit"))
        jax.jit(lambda x: jax.debug.print("{}", x * 2))(np.int32(21))
    """
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [run(tmp_path, source, **settings) for _ in range(2)] == ["42\n", "hit\n42\n"]
