//! A seed gives the same bits, findings and counts on any number of threads.

use crate::snippet;
use crate::support::harness::{Call, in_out, output};
use crate::support::workloads::workloads;
use greenroom_ptx::FaultKind::{OutOfBounds, Race, Uninitialised};

const BLOCKS: usize = 300;

/// Runs on one thread and on several, and gives what they agree on.
#[track_caller]
fn agreed(new: impl Fn() -> Call, seed: u64, result: usize) -> (Option<greenroom_ptx::FaultKind>, Vec<u8>) {
    let [one, two, seven] = [1, 2, 7].map(|threads| {
        let mut call = new();
        (call.config.threads, call.config.seed, call.config.profiles) = (threads, seed, true);
        (call.try_run(), call.values::<u8>(result).to_vec())
    });
    assert!(one == two && one == seven, "seed {seed}: {:?}, {:?} and {:?}", one.0, two.0, seven.0);
    (one.0.err().map(|fault| fault.kind), one.1)
}

/// Blocks that are busy for long enough to be spread over threads. `%d0` and `%d1` are a thread's words of each argument.
fn grid(body: &str) -> Call {
    let body = format!(
        "mov.u32 %r1, %ctaid.x; mad.lo.u32 %r2, %r1, 64, %t; mad.wide.u32 %d0, %r2, 4, %a; mad.wide.u32 %d1, %r2, 4, %b;
         mov.u32 %r3, 0; busy: add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 50; @%p0 bra busy;
         setp.eq.u32 %p0, %r2, 12345; {body}"
    );
    let mut call = snippet("", &body, 64, [in_out(&[0u32; 64 * BLOCKS]), output::<u32>(64 * BLOCKS)]);
    call.config.grid[0] = BLOCKS as u32;
    call
}

#[test]
fn sound_kernels_give_their_answers_on_any_number_of_threads() {
    for (nth, (_, result, expected)) in workloads(1 << 17, 64).into_iter().enumerate() {
        assert!(
            agreed(|| workloads(1 << 17, 64).into_iter().nth(nth).unwrap().0, 1, result)
                == (None, bytemuck::cast_slice(&expected).to_vec())
        );
    }
}

#[test]
fn findings_do_not_depend_on_the_threads() {
    let cases = [
        ("st.u32 [%d0], %r2;", None),
        ("st.u32 [%d0], %r2; @%p0 st.u32 [%a], 9;", Some(Race)),
        ("st.u32 [%d0], 1; @%p0 ld.u32 %r4, [%a]; @%p0 st.u32 [%d1], %r4;", Some(Race)),
        ("st.u32 [%d0], %r2; @%p0 st.u32 [%a+-4], 9;", Some(OutOfBounds)),
        ("ld.u32 %r4, [%d1]; add.u32 %r4, %r4, 1; @%p0 st.u32 [%d0], %r4;", Some(Uninitialised)),
    ];
    for (body, expected) in cases {
        (0..3).for_each(|seed| assert_eq!(agreed(|| grid(body), seed, 0).0, expected, "{body}"));
    }
}

#[test]
fn a_failed_assertion_is_reported_from_any_block() {
    let fail = ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);";
    let new = || {
        let body =
            "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 70; @%p0 call __assertfail, (%a, %a, %r1, %a, %a);";
        let mut call = snippet(fail, body, 64, [in_out(b"no\0"), output::<u8>(0)]);
        call.config.grid[0] = BLOCKS as u32;
        call
    };
    assert_eq!(agreed(new, 0, 0).0, Some(greenroom_ptx::FaultKind::Assertion));
}

#[test]
fn the_order_of_atomics_follows_the_seed_alone() {
    let sum = "cvt.rn.f32.u32 %r4, %r2; sqrt.rn.f32 %r4, %r4; red.add.f32 [%a], %r4;";
    for body in [sum, "atom.add.u32 %r4, [%a], 1; st.u32 [%d1], %r4;"] {
        let results =
            Vec::from_iter((0..4).map(|seed| agreed(|| grid(body), seed, usize::from(body != sum))));
        assert!(
            results.iter().all(|it| it.0.is_none()) && results.iter().any(|it| *it != results[0]),
            "{body}"
        );
    }
}
