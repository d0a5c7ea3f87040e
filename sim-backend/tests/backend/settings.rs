//! What a launch takes from the simulator: its levels, its clock and its seed.

use greenroom_model::Result;
use greenroom_sim::{Finding, FindingKind};

use crate::rig::*;
use crate::sharing::*;

/// The error and the warnings of one launch, under a rule.
fn outcome(kernel: &str, rule: Option<(bool, &str)>) -> Result<(Option<Finding>, Vec<FindingKind>)> {
    let mut options = quiet(0);
    match rule {
        Some((true, rule)) => _ = options.levels.allow(rule)?,
        Some((false, rule)) => _ = options.levels.deny(rule)?,
        None => {}
    }
    let rig = Rig::new(options);
    _ = Sharing::load(&rig)?.launch(rig.a, kernel, 64, 0).and_then(|()| rig.finish(rig.a));
    Ok((rig.simulator.findings().pop(), warnings(&rig)))
}

#[test]
fn a_warning_inside_a_kernel_follows_the_levels() -> Result<()> {
    let (kernel, kind) = ("barrier_in_each_arm", FindingKind::BarrierDivergence);
    assert_eq!(outcome(kernel, None)?, (None, vec![kind]));
    assert_eq!(outcome(kernel, Some((true, "barrier-divergence")))?, (None, vec![]));
    assert_eq!(outcome(kernel, Some((false, "barrier-divergence")))?.0.map(|it| it.kind), Some(kind));
    Ok(())
}

#[test]
fn an_error_inside_a_kernel_can_be_allowed_at_its_line() -> Result<()> {
    let error = outcome("collide", None)?.0.unwrap();
    let line = error.sites[0].source.as_ref().unwrap().line;
    assert_eq!(outcome("collide", Some((true, &format!("race@sharing.cu:{line}"))))?, (None, vec![]));
    assert_eq!(outcome("collide", Some((true, &format!("race@sharing.cu:{}", line + 1))))?.0, Some(error));
    Ok(())
}

#[test]
fn the_clock_rises_from_launch_to_launch_and_module_to_module() -> Result<()> {
    let rig = Rig::new(quiet(0));
    let it = Sharing::load(&rig)?;
    let other = Sharing { b: it.b, ..Sharing::load(&rig)? };
    (0..).zip([it, it, other]).try_for_each(|(at, it)| it.launch(rig.a, "read_clock", 1, at))?;
    let times = rig.download::<u64>(part(it.b, 0, 24))?;
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
    Ok(())
}

#[test]
fn only_odd_seeds_split_an_active_mask() -> Result<()> {
    let mut split = Vec::new();
    for seed in 0..SEEDS {
        let rig = Rig::new(quiet(seed));
        let it = Sharing::load(&rig)?;
        it.launch(rig.a, "mask", 32, 16)?;
        split.extend((it.read(it.b)? != [0xffff; 16]).then_some(seed));
    }
    assert!(!split.is_empty() && split.iter().all(|seed| seed % 2 == 1), "{split:?}");
    Ok(())
}
