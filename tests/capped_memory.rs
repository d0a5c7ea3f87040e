//! Large inputs where memory is capped, as by `ulimit -v`. Each test runs in a process of its own.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::path::Path;
use std::{env, process};

use greenroom::io::{npy, safetensors};
use greenroom::{Access, Client, Config, CustomCall, Module, Platform, Program, Reduction, Result, Shape};

/// The size of a large input.
const LARGE: usize = 16 << 20;

/// Whether this is the test's own process. Otherwise that has now run, and passed.
fn is_alone() -> bool {
    const CHILD: &str = "CAPPED_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return true;
    }
    let mut child = process::Command::new(env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, "1");
    // Otherwise glibc would serve large requests from addresses that it had reserved before the cap.
    let output = child.env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "65536").output().unwrap();
    assert!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    false
}

/// Runs `work` with `room` bytes of addresses beyond those that are in use.
fn with_room<T>(room: usize, work: impl FnOnce() -> T) -> T {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let in_use = status.split_whitespace().skip_while(|&word| word != "VmSize:").nth(1).unwrap();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live value.
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) }, 0);
    let set = |rlim_cur| {
        // SAFETY: likewise.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur, ..limit }) }, 0);
    };
    set(in_use.parse::<u64>().unwrap() * 1024 + room as u64);
    let outcome = work();
    set(limit.rlim_cur);
    outcome
}

/// Raises the cap until `work` succeeds. Up to then it must fail for want of memory, and it must
/// succeed before there is room for more than `copies` of a large input.
#[track_caller]
fn needs_room_for<S, T>(copies: usize, prepare: impl Fn() -> S, work: impl Fn(&S) -> Result<T>) {
    for halves in 1..=2 * copies + 1 {
        let state = prepare();
        match with_room(halves * LARGE / 2 + LARGE / 4, || work(&state)) {
            Ok(_) => return assert!(halves > 1, "the cap has no effect"),
            Err(error) => assert!(error.message().contains("memory"), "{error}"),
        }
    }
    panic!("it takes more than {copies} copies");
}

fn client() -> Client {
    let mut config = Config::default();
    (config.platform, config.simulator.devices) = (Some(Platform::Sim), 2);
    let client = config.build().unwrap();
    // This leaves the staging memory in place.
    let buffer = client.device(0).unwrap().upload(&vec![1u8; LARGE], [LARGE]).unwrap();
    buffer.to_vec::<u8>().wait().unwrap();
    // Freeing it would leave memory in the cache, to be given back under the cap.
    std::mem::forget(buffer);
    client
}

/// A file of `start`, and then `zeros`.
fn write(path: &Path, start: &[u8], zeros: usize) {
    fs::write(path, start).unwrap();
    File::options().write(true).open(path).unwrap().set_len((start.len() + zeros) as u64).unwrap();
}

fn write_safetensors(path: &Path, header: &str, zeros: usize) {
    write(path, &[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(), zeros);
}

fn with_constant(bytes: &[u8]) -> Result<Program> {
    let mut p = Program::builder("constant");
    let (constant, out) = (p.constant(bytes, [bytes.len()]), p.new_output("u8[4]"));
    let start = p.view(constant, 0, "u8[4]");
    p.copy(start, out);
    p.build()
}

#[test]
fn an_array_that_is_read_made_or_saved() {
    if is_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (path, values) = (folder.path().join("x.npy"), vec![1u8; LARGE + 4096]);
        let uploaded = || client().device(0).unwrap().upload(&values, [values.len()]).unwrap();
        let landed = || Some(uploaded()).filter(|buffer| buffer.ready().wait().is_ok()).unwrap();
        needs_room_for(1, landed, |buffer| npy::save(buffer, &path));
        needs_room_for(1, || (), |()| npy::HostArray::read(&path));
        needs_room_for(1, || (), |()| npy::HostArray::new(&values, [values.len()]));
    }
}

#[test]
fn a_safetensors_tensor() {
    if is_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let header = format!(r#"{{"w":{{"dtype":"U8","shape":[{LARGE}],"data_offsets":[0,{LARGE}]}}}}"#);
        write_safetensors(file.path(), &header, LARGE);
        needs_room_for(2, client, |client| safetensors::load(&client.device(0)?, file.path()));
    }
}

#[test]
fn a_safetensors_header() {
    if is_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |client: &Client| safetensors::load(&client.device(0)?, file.path());
        write_safetensors(file.path(), &format!(r#"{{"__metadata__":{{"a":"{}"}}}}"#, "x".repeat(LARGE)), 0);
        needs_room_for(5, client, load);
        // This one is small, and grows as it is parsed.
        let ones = "1,".repeat(1 << 20);
        write_safetensors(
            file.path(),
            &format!(r#"{{"w":{{"dtype":"U8","shape":[{ones}1],"data_offsets":[0,1]}}}}"#),
            1,
        );
        let client = client();
        assert!(with_room(LARGE, || load(&client)).unwrap_err().message().contains("memory"));
    }
}

#[test]
fn a_constant_that_is_declared() {
    if is_alone() {
        needs_room_for(1, || vec![1; LARGE], |bytes| with_constant(bytes));
    }
}

#[test]
fn a_constant_that_is_loaded() {
    if is_alone() {
        let program = with_constant(&vec![1; LARGE + 4096]).unwrap();
        let description = client().device(0).unwrap().description().clone();
        with_room(LARGE / 2, || program.lowering(&description)).unwrap();
        needs_room_for(1, client, |client| client.device(0)?.load(program.clone()));
    }
}

#[test]
fn a_program_that_is_stored_and_read() {
    if is_alone() {
        let program = with_constant(&vec![1; LARGE]).unwrap();
        needs_room_for(1, || (), |()| program.to_bytes());
        // SAFETY: the program launches nothing.
        needs_room_for(1, || program.to_bytes().unwrap(), |bytes| unsafe { Program::from_bytes(bytes) });
    }
}

#[test]
fn a_module_that_is_stored() {
    if is_alone() {
        let text = format!(
            ".version 7.0 .target sm_70 .address_size 64 .entry k() {{ ret; }} //{}",
            "x".repeat(LARGE)
        );
        let kernel = Module::from_ptx(text).unwrap().kernel("k", []).unwrap();
        let mut p = Program::builder("module");
        // SAFETY: the kernel does nothing.
        unsafe { p.launch(&kernel, greenroom::Grid::new(1, 1), Vec::<greenroom::program::KernelArg>::new()) };
        let program = p.build().unwrap();
        needs_room_for(2, || (), |()| program.to_bytes());
    }
}

#[test]
fn a_simulated_product() {
    if is_alone() {
        let (m, n) = (2048, LARGE / 4 / 2048 + 1);
        let mut p = Program::builder("product");
        let (lhs, rhs) = (p.temporary(format!("f32[{m},2]")), p.temporary(format!("f32[2,{n}]")));
        let out = p.new_output(format!("f32[{m},{n}]"));
        p.fill(lhs, 1f32);
        p.fill(rhs, 1f32);
        p.matmul(lhs, rhs, out);
        let program = p.build().unwrap();
        needs_room_for(1, client, |client| client.load(program.clone())?.call(()).run()?.done.wait());
    }
}

#[test]
fn a_simulated_all_reduce() {
    if is_alone() {
        let mut p = Program::builder("sum");
        let x = p.new_output(Shape::of::<f32>([LARGE / 4 + 1024]));
        p.fill(x, 1f32);
        p.all_reduce(x, x, Reduction::Sum);
        let program = p.build().unwrap();
        // Each rank has its array and its contribution, and they share the sum.
        needs_room_for(5, client, |client| {
            let (group, sum) = (client.group("all", &[0, 1])?, client.load(program.clone())?);
            let run = |device| sum.call(()).on(device).in_group(&group).run();
            let runs = client.devices().iter().map(run).collect::<Result<Vec<_>>>()?;
            runs.iter().try_for_each(|run| run.done.wait())
        });
    }
}

#[test]
fn a_stand_in_that_reads_its_argument() {
    if is_alone() {
        let mut p = Program::builder("call");
        let x = p.new_output(Shape::of::<u32>([LARGE / 4 + 1024]));
        p.fill(x, 1u32);
        // SAFETY: the call only reads its argument.
        unsafe { p.custom_call("read", [(x, Access::Read)], &[]) };
        let program = p.build().unwrap();
        needs_room_for(2, client, |client| {
            let read = CustomCall::new("read").stand_in(|call| call.read::<u32>(0).map(drop));
            // SAFETY: likewise.
            unsafe { client.register_custom_call(read) }?;
            client.load(program.clone())?.call(()).run()?.done.wait()
        });
    }
}

#[test]
fn a_kernel_that_writes_a_large_array() {
    if is_alone() {
        let mut p = Program::builder("kernel");
        let x = p.new_output(Shape::of::<u64>([LARGE / 8 + 512]));
        // Filling 64 bits at a time takes a kernel, whose accesses the race checker remembers.
        p.fill(x, 1u64);
        let program = p.build().unwrap();
        needs_room_for(4, client, |client| client.load(program.clone())?.call(()).run()?.done.wait());
    }
}
