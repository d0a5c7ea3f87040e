//! Stored executables, which load with no NVRTC, and their execution.

use crate::caller::*;

/// `lambda x, y: x + y` on `i32[4]`, with `x` donated, as format version 1 stored it.
const ADD: &[u8] = include_bytes!("../data/add.version-1");

/// A `CompileOptionsProto` that sets only `compile_portable_executable`.
const PORTABLE: &[u8] = &[4 << 3, 1];

fn load(client: &Client, bytes: &[u8], options: &[u8]) -> Result<usize, Failure> {
    let fields = [client.handle, at(bytes), bytes.len(), 0, at(options), options.len()];
    Ok(call("Executable_DeserializeAndLoad", fields)?[3])
}

fn execute(loaded: usize, arguments: &[usize], kept: &[i64], device: usize) -> Result<usize, Failure> {
    let (options, mut output) = ([72, 0, 0, 0, 0, 0, 0, at(kept), kept.len()], [0usize]);
    let lists = [at(arguments), at_mut(&mut output)];
    call(
        "LoadedExecutable_Execute",
        [loaded, at(&options), at(&lists[0]), 1, arguments.len(), at(&lists[1]), 0, device],
    )?;
    Ok(output[0])
}

#[test]
fn an_argument_is_donated_unless_the_caller_keeps_it() {
    let client = Client::new();
    let (add, x, y) =
        (load(&client, ADD, &[]).unwrap(), client.upload(&[1, 2, 3, 4]), client.upload(&[10; 4]));
    for (kept, is_deleted) in [(&[0][..], 0), (&[], 1)] {
        let sum = execute(add, &[x, y], kept, 0).unwrap();
        assert_eq!(
            (download(sum), ok("Buffer_IsDeleted", [x, 0])[1]),
            (Ok(vec![11, 12, 13, 14]), is_deleted)
        );
        ok("Buffer_Destroy", [sum]);
    }
    assert_fails(execute(add, &[x, y], &[], 0), INVALID_ARGUMENT, "donated");
    assert_fails(execute(add, &[y], &[], 0), INVALID_ARGUMENT, "takes 2 argument(s)");
    assert_fails(execute(add, &[y, 0], &[], 0), INVALID_ARGUMENT, "argument 1 is null");
    assert_fails(execute(add, &[y, y], &[0], client.devices[1]), INVALID_ARGUMENT, "not assigned");
    ok("LoadedExecutable_Delete", [add]);
    assert_fails(execute(add, &[y, y], &[0], 0), FAILED_PRECONDITION, "deleted");
    ok("LoadedExecutable_Destroy", [add]);
}

#[test]
fn a_portable_executable_runs_on_the_device_that_is_named() {
    let client = Client::new();
    let (add, second) = (load(&client, ADD, PORTABLE).unwrap(), client.devices[1]);
    let [.., x] = ok("Buffer_CopyToDevice", [client.upload(&[1, 2, 3, 4]), second, 0]);
    assert_fails(execute(add, &[x, x], &[0], 0), INVALID_ARGUMENT, "none was named");
    let sum = execute(add, &[x, x], &[0], second).unwrap();
    assert_eq!((download(sum), ok("Buffer_Device", [sum, 0])[1]), (Ok(vec![2, 4, 6, 8]), second));
}

#[test]
fn an_executable_is_stored_as_it_was_loaded() {
    let client = Client::new();
    let [_, executable] = ok("LoadedExecutable_GetExecutable", [load(&client, ADD, &[]).unwrap(), 0]);
    let [_, start, len, ..] = ok("Executable_Serialize", [executable, 0, 0, 0, 0]);
    assert_eq!(list::<u8>(start, len), ADD);
}

#[test]
fn damaged_executables_and_options_are_refused() {
    let client = Client::new();
    for len in (0..ADD.len()).step_by(7) {
        let mut changed = ADD.to_vec();
        changed[len] ^= 1;
        assert_fails(load(&client, &ADD[..len], &[]), INVALID_ARGUMENT, "executable");
        assert_fails(load(&client, &changed, &[]), INVALID_ARGUMENT, "executable");
    }
    assert_fails(load(&client, ADD, &[0xff]), INVALID_ARGUMENT, "CompileOptionsProto");
    let build_option = |field: u8, value| [3 << 3 | 2, 2, field << 3, value];
    assert_fails(load(&client, ADD, &build_option(4, 2)), INVALID_ARGUMENT, "2 replica(s)");
    assert_fails(load(&client, ADD, &build_option(1, 9)), INVALID_ARGUMENT, "device 9");
    assert_fails(load(&client, ADD, &build_option(7, 1)), UNIMPLEMENTED, "use_auto_spmd_partitioning");
}

#[test]
fn only_stablehlo_bytecode_and_hlo_compile() {
    let client = Client::new();
    let compile = |code: &str, format: &str| {
        call(
            "Client_Compile",
            [client.handle, at(&[48, 0, at(code), code.len(), at(format), format.len()]), 0, 0, 0],
        )
    };
    assert_fails(compile("", "hlo_with_config"), UNIMPLEMENTED, "\"hlo_with_config\"");
    assert_fails(compile("module {}", "hlo"), INVALID_ARGUMENT, "not of the format \"hlo\"");
    assert_fails(compile("module {}", "mlir"), INVALID_ARGUMENT, "text");
}
