"""The Python snippets of the manual."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from support import run, start


def step(weights, batch):
    return weights - batch, weights @ batch


def test_exporting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights, batch = jnp.array([5.0, 7.0]), jnp.array([1.0, 2.0])
    exported = jax.export.export(jax.jit(step, donate_argnums=0), platforms=["cuda"])(weights, batch)
    Path("step.mlirbc").write_bytes(exported.mlir_module_serialized)
    assert Path("step.mlirbc").read_bytes().startswith(b"ML\xefR")


def test_injecting(tmp_path):
    source = """
        import pytest
        train_step = jax.jit(lambda state, batch: (state + batch, jnp.outer(state, batch)), donate_argnums=0)
        state, batch = jnp.zeros(100), jnp.ones(100)
        with greenroom_jax.inject("device_allocation"):
            with pytest.raises(Exception, match="RESOURCE_EXHAUSTED"):
                train_step(state, batch)
        greenroom_jax.lose_device(jax.devices()[1])
        print(train_step(state, batch)[0].sum())
    """
    assert np.float32(run(tmp_path, source, GREENROOM_BACKEND="sim", GREENROOM_SIM_DEVICES="2")) == 100


def test_a_false_promise_of_unique_indices(tmp_path):
    source = """
        x, at, updates = jnp.zeros(8), jnp.arange(64) % 8, jnp.ones(64)
        x.at[at].add(updates, unique_indices=True)
    """
    _, errors = start(tmp_path, source, GREENROOM_BACKEND="sim").communicate(timeout=240)
    assert "error[race]" in errors
