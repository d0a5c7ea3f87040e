//! Kernels and launches that ask for too much, or for more memory than the host has.

use crate::Folder;

/// A folder whose `big.ptx` has a kernel `k`. Before `body`, `%t` is set to the thread's index in the grid.
fn with_kernel(variables: &str, body: &str) -> Folder {
    let folder = Folder::new();
    folder.write(
        "big.ptx",
        format!(
            ".version 8.0 .target sm_80 .address_size 64
            {variables}
            .entry k() {{
                .reg .b32 %t, %r<4>; .reg .b64 %a; .reg .pred %p;
                mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mad.lo.u32 %t, %r0, %r1, %t;
                {body}
            }}"
        ),
    );
    folder
}

#[test]
fn a_declaration_past_its_limit_is_refused() {
    for (variables, body, words) in [
        (".global .b8 v[2147483649];", "", "limit of 2147483648 bytes"),
        (".global .b64 v[4294967296][4294967296];", "", "limit of 2147483648 bytes"),
        (".global .align 1048576 .b8 v;", "", "up to 65536"),
        (".shared .b8 v[262145];", "st.shared.u8 [v], 1;", "262144 bytes of shared memory"),
        ("", ".local .b8 v[524289]; st.local.u8 [v], 1;", "524288 bytes of local memory"),
    ] {
        with_kernel(variables, body).fails(2, "launch big.ptx k --grid 1 --block 1", words);
    }
    let recursion = with_kernel(".func f() { call f; ret; }", "call f;");
    recursion.fails(1, "launch big.ptx k --grid 1 --block 1024", "limit of 2048 calls");
}

#[test]
fn a_launch_past_its_limit_is_refused() {
    let folder = with_kernel("", "");
    for (status, sizes, words) in [
        (2, "--grid 2147483648 --block 1", "limit of 2147483647"),
        (2, "--grid 1 --block 4294967295,4294967295,4294967295", "limit of 1024 in all"),
        (2, "--grid 1 --block 1 --shared 4294967295", "limit of 232448"),
        (2, "--grid 100000 --block 1 --cooperative", "4224 that run at once"),
        (1, "--grid 2147483647,3 --block 1", "limit of 4294967295 blocks"),
        (1, "--grid 2147483647,65535,65535 --block 1024", "limit of 4294967295 blocks"),
    ] {
        folder.fails(status, &format!("launch big.ptx k {sizes}"), words);
    }
}

#[test]
fn the_largest_grid_is_checked() {
    let folder = with_kernel(".global .u32 v;", "st.global.u32 [v], %t;");
    folder.fails(1, "launch big.ptx k --grid 65535,65535 --block 1", "error[race]");
}

/// As under `ulimit -v`.
#[cfg(target_os = "linux")]
mod capped {
    use std::os::unix::process::CommandExt;
    use std::process::Output;

    use super::*;

    /// Less than any of these kernels needs, and than what the interpreter keeps in hand.
    const STEP: u64 = 6 << 20;

    fn launch(folder: &Folder, options: &str, bytes: u64) -> std::io::Result<Output> {
        let mut command = folder.command(&format!("launch big.ptx k {options}"));
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        // SAFETY: the child makes one system call, with a pointer to a live value.
        unsafe {
            command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_AS, &limit) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        command.output()
    }

    /// Raises the cap until the kernel runs. Up to then the command must say that memory ran out, and
    /// at some point for `purpose`.
    #[track_caller]
    fn runs_out_for(purpose: &str, variables: &str, body: &str, options: &str) {
        let (empty, folder) = (with_kernel("", ""), with_kernel(variables, body));
        let caps = (1..100).map(|steps| steps * STEP);
        let starts =
            |&cap: &u64| launch(&empty, "--grid 1 --block 1", cap).is_ok_and(|it| it.status.success());
        let mut reports = String::new();
        for cap in caps.skip_while(|cap| !starts(cap)).skip(1) {
            let Output { status, stderr, .. } = launch(&folder, options, cap).unwrap();
            if status.success() {
                return assert!(reports.contains(purpose), "{purpose:?} is missing from:\n{reports}");
            }
            let report = String::from_utf8_lossy(&stderr);
            let is_clear = report.lines().any(|line| line.contains("host") && line.contains("memory"));
            assert!(matches!(status.code(), Some(1 | 2)) && is_clear, "{status} in {cap} bytes:\n{report}");
            reports += &report;
        }
        panic!("it never runs:\n{reports}");
    }

    #[test]
    fn a_large_variable() {
        runs_out_for("variable", ".global .b8 v[50000000];", "st.global.u8 [v], 1;", "--grid 1 --block 1");
    }

    /// The variable is the last thing to fit, wherever between two steps that is.
    #[test]
    fn a_variable_that_only_just_fits() {
        let body = "mov.u64 %a, v; mad.wide.u32 %a, %t, 1024, %a; st.global.u32 [%a], 1;";
        let folder = with_kernel(".global .align 4 .b8 v[12582912];", body);
        let run = |cap| launch(&folder, "--grid 12 --block 1024", cap).ok();
        let is_refused = |it: &Output| String::from_utf8_lossy(&it.stderr).contains("the variable");
        let first =
            (1..100).map(|steps| steps * STEP).find(|&cap| run(cap).is_some_and(|it| is_refused(&it)));
        let (mut low, mut high) = (first.unwrap(), first.unwrap() + 4 * STEP);
        while high - low > 4096 {
            let middle = low.midpoint(high);
            *if is_refused(&run(middle).unwrap()) { &mut low } else { &mut high } = middle;
        }
        assert!(matches!(run(high).unwrap().status.code(), Some(1 | 2)), "it dies in {high} bytes");
    }

    #[test]
    fn a_long_kernel() {
        runs_out_for("to decode", "", &"add.u32 %t, %t, %r0;\n".repeat(60_000), "--grid 1 --block 1");
    }

    #[test]
    fn local_memory() {
        let body = ".local .b8 v[200000]; st.local.u8 [v], 1; bar.sync 0;";
        runs_out_for("local memory", "", body, "--grid 1 --block 256");
    }

    #[test]
    fn deep_recursion() {
        let function = ".func f(.reg .b32 n) {
            .local .b8 v[200]; .reg .pred %last; .reg .b32 %rest;
            st.local.u8 [v], 1; setp.eq.u32 %last, n, 0; @%last ret; sub.u32 %rest, n, 1; call f, (%rest); ret;
        }";
        runs_out_for("the threads'", function, "mov.u32 %r0, 1500; call f, (%r0);", "--grid 1 --block 96");
    }

    #[test]
    fn scattered_stores() {
        let body = "mov.u64 %a, v; mad.wide.u32 %a, %t, 1024, %a; st.global.u32 [%a], 1;";
        runs_out_for("race checker", ".global .align 4 .b8 v[12582912];", body, "--grid 12 --block 1024");
    }

    #[test]
    fn a_flag_for_each_thread() {
        let body = "atom.acq_rel.gpu.global.add.u32 %r0, [count], 1;
            mov.u64 %a, flags; mad.wide.u32 %a, %t, 4, %a; st.release.gpu.global.u32 [%a], %r0;";
        runs_out_for("race checker", ".global .u32 count, flags[20000];", body, "--grid 20000 --block 1");
    }

    #[test]
    fn shared_memory_of_blocks_that_wait_for_each_other() {
        let body =
            "mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 1024, %r1; st.shared.u32 [%r1], 1;
            red.global.add.u32 [count], 1;
            WAIT: ld.volatile.global.u32 %r0, [count]; setp.lt.u32 %p, %r0, 12800; @%p bra WAIT;";
        runs_out_for(
            "race checker",
            ".global .u32 count; .shared .u32 tile[8192];",
            body,
            "--grid 400 --block 32",
        );
    }

    #[test]
    fn uninitialised_values_in_local_memory() {
        let body = ".local .align 16 .b8 v[4096]; mov.u64 %a, v; mov.u32 %t, 0;
            NEXT: ld.local.v4.u32 {%r0, %r1, %r2, %r3}, [%a]; st.local.v4.u32 [%a+16], {%r0, %r1, %r2, %r3};
            add.u64 %a, %a, 32; add.u32 %t, %t, 1; setp.lt.u32 %p, %t, 120; @%p bra NEXT;";
        runs_out_for("uninitialised values", "", body, "--grid 1 --block 192");
    }

    #[test]
    fn uninitialised_values_in_registers() {
        let each = |line: fn(u32) -> String| String::from_iter((0..1000).map(line));
        let (loads, sum) =
            (each(|n| format!("ld.shared.u32 %v{n}, [unset];")), each(|n| format!("add.u32 %t, %t, %v{n};")));
        let body =
            format!(".reg .b32 %v<1000>; .local .u32 sum; {loads} bar.sync 0; {sum} st.local.u32 [sum], %t;");
        runs_out_for("uninitialised values", ".shared .u32 unset;", &body, "--grid 1 --block 1024");
    }

    #[test]
    fn copies_in_flight() {
        let variables = ".global .align 4 .b8 from[4]; .shared .u32 to[1024];";
        let body = "mov.u32 %r0, to; mad.lo.u32 %r0, %t, 4, %r0; mov.u32 %r1, 0;
            NEXT: cp.async.ca.shared.global [%r0], [from], 4; add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 600; @%p bra NEXT;
            bar.sync 0; cp.async.wait_all;";
        runs_out_for("copies in flight", variables, body, "--grid 1 --block 1024 --allow race");
    }
}
