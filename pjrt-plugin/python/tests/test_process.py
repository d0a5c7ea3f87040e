"""What shows only in a process of its own: its start, its settings and its end."""

import json
import socket

import pytest
from support import finish, run, start


def test_it_is_not_the_default_unasked(tmp_path):
    source = "print(jax.default_backend() != 'greenroom', jax.device_put(2, jax.devices('greenroom')[0]) + 1)"
    assert run(tmp_path, source, JAX_PLATFORMS="") == "True 3\n"


def test_a_wrong_setting_matters_only_to_those_who_ask_for_it(tmp_path):
    source = """
        try:
            print(jnp.ones(2).sum())
        except RuntimeError as error:
            print(error)
    """
    assert run(tmp_path, source, JAX_PLATFORMS="", GREENROOM_MEMORY_LIMIT="lots") == "2.0\n"
    assert 'GREENROOM_MEMORY_LIMIT: "lots" is not a size' in run(tmp_path, source, GREENROOM_MEMORY_LIMIT="lots")


def test_exit_with_live_arrays_is_clean_and_completes_the_trace(tmp_path):
    source = """
        @jax.jit
        def last_step(x):
            return x @ x
        import threading
        x = jnp.ones((64, 64))
        cycle = [x, last_step(x), jax.device_put(np.ones(1 << 22))]
        cycle.append(cycle)
        cycle[1].copy_to_host_async()
        threading.Thread(target=lambda kept=x: threading.Event().wait(), daemon=True).start()
    """
    run(tmp_path, source, GREENROOM_TRACE=str(tmp_path / "trace.json"))
    assert "last_step" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


# The long interval keeps the GIL from the downloads' callbacks, so they are still to come at the exit.
UNREAD_DOWNLOADS = """
    import atexit, sys
    def download_all():
        print(np.asarray(arrays[7] + 1))
        sys.setswitchinterval(100)
        for array in arrays:
            array.copy_to_host_async()
    {before_the_client}
    arrays = [jax.device_put(np.full(2, index)) for index in range(500)]
    {at_the_end}
"""


def test_exit_is_clean_with_downloads_that_nothing_reads(tmp_path):
    assert run(tmp_path, UNREAD_DOWNLOADS.format(before_the_client="", at_the_end="download_all()")) == "[8 8]\n"


def test_an_exit_handler_that_runs_after_the_plugins_can_compute_and_download(tmp_path):
    source = UNREAD_DOWNLOADS.format(before_the_client="atexit.register(download_all)", at_the_end="")
    assert run(tmp_path, source) == "[8 8]\n"


def test_an_exit_handler_can_be_the_first_to_use_a_device(tmp_path):
    source = """
        import atexit, sys
        arrays = []
        @atexit.register
        def download_all():
            arrays.extend(jax.device_put(np.full(2, index)) for index in range(500))
            print(np.asarray(arrays[7]))
            sys.setswitchinterval(100)
            for array in arrays:
                array.copy_to_host_async()
    """
    assert run(tmp_path, source) == "[7 7]\n"


def test_a_forked_child_with_a_client_of_its_own_awaits_none_of_its_parents_downloads(tmp_path):
    at_the_end = """
    import jax.extend, os, signal, warnings
    warnings.simplefilter("ignore")
    sys.stdout.reconfigure(line_buffering=True)
    download_all()
    if os.fork() == 0:
        signal.alarm(120)
        jax.extend.backend.clear_backends()
        print(np.asarray(jax.device_put(np.arange(2))))
    else:
        print(os.wait()[1])
    """
    source = UNREAD_DOWNLOADS.format(before_the_client="", at_the_end=at_the_end)
    # CUDA cannot be used again after a fork.
    assert run(tmp_path, source, GREENROOM_BACKEND="sim") == "[8 8]\n[0 1]\n0\n"


def test_the_seed_chooses_the_order_of_atomics(tmp_path):
    source = """
        updates = np.random.default_rng(0).standard_normal(5000, np.float32)
        print(np.asarray(jnp.zeros(4).at[np.arange(5000) % 4].add(updates)).tobytes().hex())
    """
    sums = [run(tmp_path, source, GREENROOM_BACKEND="sim", GREENROOM_SEED=seed) for seed in "112"]
    assert sums[0] == sums[1] != sums[2]


def test_a_hundred_thousand_calls_leave_memory_flat(tmp_path):
    source = """
        step = jax.jit(lambda x, y: (x + 1, x + y), donate_argnums=0)
        def calls(x, count):
            for index in range(count):
                x, y = step(x, np.int32(index))
                if index % 100 == 0:
                    np.asarray(y)
            x.block_until_ready()
            resident = int(open("/proc/self/statm").read().split()[1]) * 4096
            print(resident, jax.devices()[0].memory_stats()["bytes_in_use"])
            return x
        assert calls(calls(jnp.zeros(4, int), 10_000), 100_000)[0] == 110_000
    """
    host_before, device_before, host_after, device_after = map(int, run(tmp_path, source).split())
    assert device_after == device_before
    assert host_after - host_before < 2 << 20


def two_processes(folder, source, devices, local_device_ids="None"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    source = f"""
        import os
        address, node = "127.0.0.1:{port}", int(os.environ["NODE"])
        jax.distributed.initialize(
            address, 2, node, {local_device_ids}, "deactivate", coordinator_bind_address=address
        ){source}"""
    processes = []
    for node in "01":
        (folder / node).mkdir()
        variables = {"NODE": node, "GREENROOM_BACKEND": "sim", "GREENROOM_SIM_DEVICES": str(devices)}
        processes.append(start(folder / node, source, **variables))
    # JAX's coordination service warns as it shuts down.
    return [finish(process, may_warn=True) for process in processes]


def test_processes_meet_through_jax(tmp_path):
    source = """
        print([device.process_index for device in jax.devices()], [device.id for device in jax.local_devices()])
        print(jnp.arange(4).sum())
    """
    assert two_processes(tmp_path, source, 2) == ["[0, 0, 1, 1] [0, 1]\n6\n", "[0, 0, 1, 1] [2, 3]\n6\n"]


@pytest.mark.parametrize(
    ("devices", "ids", "expected"),
    [
        (2, "[node]", ["2 [0]", "2 [1]"]),
        (4, "[node, node + 2]", ["4 [0, 2]", "4 [1, 3]"]),
        # Slurm shows each task just its own GPU, and JAX still asks for the one with the task's number.
        (1, "[node]", ["2 [0]", "2 [0]"]),
    ],
)
def test_each_process_takes_its_local_device_ids(tmp_path, devices, ids, expected):
    source = """
        print(jax.device_count(), [device.local_hardware_id for device in jax.local_devices()], end="")
    """
    assert two_processes(tmp_path, source, devices, ids) == expected


def test_configure_overrides_the_visible_devices_of_jax(tmp_path):
    source = """
        jax.config.update("jax_cuda_visible_devices", "0,1")
        greenroom_jax.configure(backend="sim", sim_devices=3, visible_devices=[2])
        print([device.local_hardware_id for device in jax.devices()])
    """
    assert run(tmp_path, source) == "[2]\n"
