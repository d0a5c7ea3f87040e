//! Coverage and counts, on kernels whose answers are known by reasoning.

use crate::snippet;
use crate::support::harness::{in_out, output};
use greenroom_ptx::Coverage;

/// Runs two warps through `lines`, each of which is one line of `k.cu`.
fn counted(lines: &[&str]) -> Coverage {
    let body =
        String::from_iter((1..).zip(lines).map(|(number, line)| format!("\n.loc 1 {number} 0\n{line}")));
    let mut call = snippet(
        ".file 1 \"k.cu\"\n.shared .align 16 .b8 s[8448];",
        &body,
        64,
        [in_out(&[0u32; 4096]), output::<u8>(0)],
    );
    (call.config.profiles, call.config.checks) = (true, greenroom_ptx::Checks::NONE);
    let mut coverage = Coverage::default();
    coverage.add(&call.run().profile.unwrap());
    coverage
}

fn rows(coverage: &Coverage) -> Vec<String> {
    coverage.table().lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
}

#[test]
fn lines_and_branches_count_their_threads_and_add_up() {
    let once = counted(&[
        "setp.lt.u32 %p0, %t, 40; @%p0 bra low;",
        "st.u32 [%a], 1; setp.eq.u32 %p1, %t, 99; @!%p1 bra low;",
        "setp.eq.u32 %p1, %t, 1; @%p1 bra low; trap;",
        "low: ret;",
    ]);
    let expected = "TN: SF:k.cu BRDA:1,0,0,40 BRDA:1,0,1,24 BRDA:2,0,0,24 BRDA:2,0,1,0 BRDA:3,0,0,- BRDA:3,0,1,- BRF:6 BRH:3 \
                    DA:1,64 DA:2,24 DA:3,0 DA:4,64 LF:4 LH:3 end_of_record ";
    assert_eq!(once.lcov(), expected.replace(' ', "\n"));
    // Only the second warp has threads on both sides of 40.
    assert_eq!(rows(&once), ["- - - - 2 1 k.cu:1", "1 1.00 - - 1 0 k.cu:2"]);
    let mut twice = once.clone();
    twice.merge(&once);
    assert!(twice.lcov().contains("BRDA:1,0,0,80\n") && twice.lcov().contains("DA:2,48\nDA:3,0\n"));
}

#[test]
fn sectors_follow_the_stride_and_the_alignment() {
    let load = |ty, stride, offset| {
        format!("mad.wide.u32 %d0, %t, {stride}, %a; ld.global.{ty} %d1, [%d0+{offset}];")
    };
    let cases = [
        ("u32", 4, 0, 4),
        ("u32", 4, 4, 5),
        ("u32", 8, 0, 8),
        ("u32", 128, 0, 32),
        ("u32", 0, 0, 1),
        ("u8", 1, 0, 1),
        ("u64", 8, 0, 8),
    ];
    for (ty, stride, offset, sectors) in cases {
        assert_eq!(rows(&counted(&[&load(ty, stride, offset)])), [format!("2 {sectors}.00 - - - - k.cu:1")]);
    }
}

#[test]
fn bank_conflicts_are_the_extra_passes() {
    // A stride of 128 bytes puts all 32 lanes in one bank, and padding it by a word spreads them again.
    let (word, quad) = ("u32 %r1", "v4.u32 {%r1, %r2, %r3, %r4}");
    for (load, stride, each) in [
        (word, 4, 0),
        (word, 8, 1),
        (word, 128, 31),
        (word, 132, 0),
        (word, 0, 0),
        ("u8 %r1", 1, 0),
        (quad, 16, 0),
        (quad, 32, 4),
    ] {
        let line = format!("mov.u32 %r0, s; mad.lo.u32 %r0, %t, {stride}, %r0; ld.shared.{load}, [%r0];");
        assert_eq!(rows(&counted(&[&line])), [format!("- - 2 {} - - k.cu:1", 2 * each)], "{line}");
    }
}
