//! Warnings, `--allow` and `--deny`.

use crate::Folder;

/// `fill` sets the first `n` elements of two arrays. `swap` races, and `arms` has a barrier in each arm.
const KERNELS: &str = r#".version 8.0 .target sm_80 .address_size 64
.entry fill(.param .u64 x, .param .u64 y, .param .u32 n) {
    .reg .b32 %t, %n; .reg .b64 %a; .reg .pred %p;
    mov.u32 %t, %tid.x; ld.param.u32 %n, [n]; setp.ge.u32 %p, %t, %n; @%p ret;
    ld.param.u64 %a, [x]; mad.wide.u32 %a, %t, 4, %a; st.global.u32 [%a], 7;
    ld.param.u64 %a, [y]; mad.wide.u32 %a, %t, 4, %a; st.global.u32 [%a], 8;
}
.entry swap(.param .u64 x) {
    .reg .b32 %t, %v; .reg .b64 %a;
    mov.u32 %t, %ctaid.x; ld.param.u64 %a, [x];
    .loc 1 10 3
    st.global.u32 [%a], %t;
    .loc 1 20 3
    st.global.u32 [%a+4], %t;
}
.entry arms() {
    .reg .b32 %t; .reg .pred %p;
    mov.u32 %t, %tid.x; setp.lt.u32 %p, %t, 32; @%p bra FIRST;
    .loc 1 30 3
    bar.sync 0; ret;
FIRST:
    .loc 1 40 3
    bar.sync 0; ret;
}
.entry unset(.param .u64 x) {
    .reg .b32 %v; .reg .b64 %a; .local .u32 never;
    ld.param.u64 %a, [x]; ld.local.u32 %v, [never];
    .loc 1 50 3
    st.global.u32 [%a], %v;
}
.entry outside() { bar.warp.sync 1; }
.file 1 "vendor/lib.cu"
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("l.ptx", KERNELS);
    folder
}

/// The first lines of the findings in a report, up to their messages.
fn headings(report: &str) -> Vec<&str> {
    let lines = report.lines().filter(|line| line.starts_with("error[") || line.starts_with("warning["));
    lines.map(|line| line.split(": ").next().unwrap()).collect()
}

const FILL: &str = "launch l.ptx fill --grid 1 --block 4 out:i32[4]:x.npy out:i32[3]:y.npy";

#[test]
fn an_output_that_is_left_partly_unwritten_draws_a_warning() {
    let folder = folder();
    let report = folder.run(0, &format!("{FILL} i32:3"));
    assert_eq!(headings(&report), ["warning[unwritten]"]);
    for words in ["4 of the 16 bytes", "12..16", "\"x.npy\"", "kernel \"fill\""] {
        assert!(report.contains(words), "{words:?} is missing from:\n{report}");
    }
    assert!(!report.contains("y.npy") && !report.contains(".rs"), "{report}");
    folder.assert_holds("x.npy", &[7, 7, 7, 0], &[4]);

    // Once for each array, however many seeds.
    let report = folder.run(0, &format!("{FILL} i32:0 --seeds 5"));
    assert_eq!(headings(&report), ["warning[unwritten]"; 2]);
    assert!(report.contains("\"x.npy\"") && report.contains("\"y.npy\""), "{report}");
}

#[test]
fn a_large_output_draws_one_warning() {
    let report =
        folder().run(0, "launch l.ptx fill --grid 1 --block 3 out:i32[9000000]:x.npy out:i32[3]:y.npy i32:3");
    assert_eq!(headings(&report), ["warning[unwritten]"]);
}

#[test]
fn an_output_that_is_whole_or_was_read_from_a_file_draws_none() {
    let folder = folder();
    folder.save("x.npy", &[1; 4], &[4]);
    assert_eq!(
        folder.run(0, "launch l.ptx fill --grid 1 --block 4 inout:x.npy:x.npy out:i32[3]:y.npy i32:3"),
        ""
    );
}

#[test]
fn a_warning_can_be_denied_or_allowed() {
    let folder = folder();
    folder.fails(1, &format!("{FILL} i32:3 --deny unwritten"), "error[unwritten]: ");
    folder.fails(1, &format!("GREENROOM_DENY=race,unwritten {FILL} i32:3"), "error[unwritten]: ");
    assert_eq!(folder.run(0, &format!("{FILL} i32:3 --allow unwritten")), "");
    assert_eq!(folder.run(0, &format!("GREENROOM_ALLOW=unwritten {FILL} i32:3")), "");
    assert_eq!(folder.run(0, &format!("GREENROOM_DENY=unwritten {FILL} i32:3 --allow unwritten")), "");
}

#[test]
fn a_warning_in_a_kernel_is_printed_once() {
    let (folder, arms) = (folder(), "launch l.ptx arms --grid 6 --block 128 --seeds 6");
    assert_eq!(headings(&folder.run(0, arms)), ["warning[barrier-divergence]"]);
    folder.fails(1, &format!("{arms} --deny barrier-divergence"), "error[barrier-divergence]: ");
    let quiet =
        folder.run(0, &format!("{arms} --deny barrier-divergence --allow barrier-divergence@lib.cu:30"));
    assert!(headings(&quiet).is_empty(), "{quiet}");
}

#[test]
fn an_error_is_allowed_only_where_the_rule_says() {
    let (folder, swap) = (folder(), "launch l.ptx swap --grid 2 --block 1 out:i32[2]:x.npy");
    for rule in ["uninitialised", "race@other.cu", "race@ib.cu", "race@lib.cu:11", "race@lib.cu:20"] {
        folder.fails(1, &format!("{swap} --allow {rule}"), "--> vendor/lib.cu:10:3");
    }
    folder.fails(1, &format!("{swap} --allow race@lib.cu:10"), "--> vendor/lib.cu:20:3");
    for rules in ["race", "race@lib.cu", "race@./vendor/lib.cu", "race@lib.cu:10 --allow race@lib.cu:20"] {
        assert_eq!(folder.run(0, &format!("{swap} --allow {rules}")), "");
    }
}

#[test]
fn an_allowed_error_that_leaves_no_way_on_says_so() {
    let line = "launch l.ptx outside --grid 1 --block 2 --allow warp-mask";
    folder().fails(1, line, "a rule allows it, but the run cannot go on");
}

#[test]
fn a_copy_of_an_uninitialised_value_can_be_allowed() {
    let (folder, unset) = (folder(), "launch l.ptx unset --grid 1 --block 1 out:i32[1]:x.npy");
    folder.fails(1, unset, "error[uninitialised]: ");
    let report = folder.run(0, &format!("{unset} --allow uninitialised@lib.cu:50"));
    assert!(!report.contains("[uninitialised]"), "{report}");
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    let folder = folder();
    for (options, words) in [
        ("--allow races", "--allow: no finding has the code \"races\"; the codes are assertion, "),
        ("--deny Race", "read-only, schedule-dependent, swizzle, trap"),
        ("--allow trap", "a run cannot go on after it; those that can are barrier-divergence, "),
        ("--allow out-of-bounds@k.cu:1", "cannot be allowed"),
        ("--allow race@", "CODE@FILE:LINE"),
        ("--allow race@:3", "CODE@FILE:LINE"),
        ("--allow race@k.cu:", "CODE@FILE:LINE"),
        ("--allow race@k.cu:0", "lines from 1"),
        ("--allow race@k.cu:3:5", "CODE@FILE:LINE"),
        ("--allow race@k.cu:99999999999", "CODE@FILE:LINE"),
    ] {
        folder.fails(2, &format!("{FILL} i32:3 {options}"), words);
    }
    folder.fails(
        2,
        &format!("GREENROOM_DENY=race,oops {FILL} i32:3"),
        "GREENROOM_DENY: no finding has the code",
    );
    folder.fails(2, "devices --allow race", "for `check`, `launch` and `run`");
}

#[test]
fn results_that_differ_between_seeds_can_be_allowed() {
    let folder = Folder::new();
    folder.save("zero.npy", &[0], &[]);
    let line = "launch k.ptx tickets --grid 8 --block 1 inout:zero.npy:n.npy out:i32[8]:order.npy --seeds 8";
    folder.fails(1, line, "error[schedule-dependent]: ");
    assert_eq!(folder.run(0, &format!("{line} --allow schedule-dependent")), "");
    folder.assert_holds("n.npy", &[8], &[]);
}

#[test]
fn a_result_that_follows_a_split_active_mask_names_that_cause() {
    let folder = Folder::new();
    let kernel = ".version 8.0\n.target sm_80\n.address_size 64\n.entry mask(.param .u64 out) {
        .reg .pred %skips; .reg .b32 %t, %mask; .reg .b64 %p;
        ld.param.u64 %p, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %p, %t, 4, %p;
        st.global.u32 [%p], 0;
        setp.lt.u32 %skips, %t, 5;
        @%skips bra END;
        activemask.b32 %mask;
        st.global.u32 [%p], %mask;
        END: ret; }";
    folder.write("mask.ptx", kernel);
    let report = folder.run(1, "launch mask.ptx mask --grid 1 --block 32 --seeds 8 out:u32[32]:x.npy");
    assert!(report.contains("`activemask` at PTX line 10") && !report.contains("Atomics"), "{report}");
}
