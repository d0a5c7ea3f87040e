"""The tests run on the backend that the environment chooses, beside JAX's CPU backend."""

import greenroom_jax
import jax

jax.config.update("jax_platforms", "greenroom,cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")
greenroom_jax.configure(sim_devices=4, faults="")
