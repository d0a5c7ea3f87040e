//! Allowing and denying findings in an exploration.

use std::sync::{Arc, Mutex};

use greenroom_model::{Client, Grid, Module, Param, Program, Result};
use greenroom_sim::{Cluster, Explorer, Finding, FindingKind, Level, Levels, SourceLine};

use crate::first_donor_wins;

fn allowing(rule: &str) -> Explorer {
    let mut explorer = Explorer::default();
    explorer.simulator.levels.allow(rule).unwrap();
    explorer
}

#[track_caller]
fn leak(client: &Client, name: &str) -> Result<()> {
    std::mem::forget(client.device(0)?.upload(&[1], [1])?.named(name));
    Ok(())
}

#[test]
fn a_leak_is_allowed_where_a_rule_says() {
    let first_line = line!() + 2;
    let test = |client: &Client| {
        leak(client, "first")?;
        leak(client, "second")
    };
    for rule in ["leak", "leak@levels.rs", "leak@./explore/levels.rs"] {
        allowing(rule).run(3, test).unwrap();
    }
    let leaked = |rule: &str| {
        let error = allowing(rule).run(3, test).unwrap_err();
        let sites = &error.find_cause::<Finding>().unwrap().sites;
        Vec::from_iter(sites.iter().map(|site| site.description.split('"').nth(1).unwrap().to_owned()))
    };
    assert_eq!(leaked(&format!("leak@levels.rs:{first_line}")), ["second"]);
    for rule in ["race", "leak@evels.rs", "leak@other/levels.rs", "leak@levels.rs:1"] {
        assert_eq!(leaked(rule).len(), 2, "{rule}");
    }
}

#[test]
fn a_clusters_nodes_follow_the_explorations_rules() {
    let test = |_: &Client| Cluster::new(2, 1).run(|node| leak(&node.client()?, "kept")).map(drop);
    let error = Explorer::default().run(1, test).unwrap_err();
    assert_eq!(error.find_cause::<Finding>().unwrap().kind, FindingKind::Leak);
    allowing("leak").run(2, test).unwrap();
}

/// Downloads two elements, of which a kernel wrote the first.
fn half_written(client: &Client) -> Result<i32> {
    let ptx = ".version 7.0 .target sm_70 .address_size 64
        .entry k(.param .u64 y) { .reg .b64 %y; ld.param.u64 %y, [y]; st.global.u32 [%y], 7; }";
    let kernel = Module::from_ptx(ptx)?.kernel("k", [Param::Out])?;
    let mut p = Program::builder("half");
    let y = p.new_output("i32[2]");
    // SAFETY: the kernel writes the first element.
    unsafe { p.launch(&kernel, Grid::new(1, 1), (y,)) };
    let [y] = client.load(p.build()?)?.execute(())?;
    Ok(y.to_vec().wait()?[0])
}

#[test]
fn a_warning_fails_no_run_unless_it_is_denied() {
    let (mut explorer, heard) = (Explorer::default(), Arc::new(Mutex::new(Vec::new())));
    let list = heard.clone();
    explorer.simulator.on_warning(move |it| list.lock().unwrap().push((it.kind, it.level, it.seed)));
    let mut heard_after = |change: &dyn Fn(&mut Levels) -> Result<&mut Levels>| {
        change(&mut explorer.simulator.levels).unwrap();
        let outcome = explorer.run(2, half_written).map(drop);
        (outcome, std::mem::take(&mut *heard.lock().unwrap()))
    };
    let (outcome, warnings) = heard_after(&|levels| Ok(levels));
    outcome.unwrap();
    assert_eq!(warnings, [0, 1].map(|seed| (FindingKind::Unwritten, Level::Warn, Some(seed))));

    let (outcome, warnings) = heard_after(&|levels| levels.deny("unwritten"));
    assert!(
        outcome.unwrap_err().find_cause::<Finding>().unwrap().to_string().starts_with("error[unwritten]: ")
    );
    assert_eq!(warnings, []);

    let (outcome, warnings) = heard_after(&|levels| levels.allow("unwritten@levels.rs"));
    outcome.unwrap();
    assert_eq!(warnings, []);
}

#[test]
fn results_may_differ_where_that_is_allowed() {
    assert!(allowing("leak").run(20, first_donor_wins).is_err());
    allowing("schedule-dependent").run(20, first_donor_wins).unwrap();
}

#[test]
fn the_narrowest_rule_decides_and_then_the_last() {
    let error = Explorer::default().run(1, |client| leak(client, "x")).unwrap_err();
    let finding = error.find_cause::<Finding>().unwrap();
    let SourceLine { line, .. } = finding.sites[0].source.as_ref().unwrap();
    let (file, line) = ("leak@levels.rs", &*format!("leak@levels.rs:{line}"));
    let new = Levels::default;
    for (wide, narrow) in [("leak", file), ("leak", line), (file, line)] {
        assert_eq!(new().allow(narrow).unwrap().deny(wide).unwrap().of(finding), Level::Allow);
        assert_eq!(new().deny(narrow).unwrap().allow(wide).unwrap().of(finding), Level::Deny);
    }
    assert_eq!(new().deny(file).unwrap().allow(file).unwrap().of(finding), Level::Allow);
    assert_eq!(new().allow(file).unwrap().deny(file).unwrap().of(finding), Level::Deny);
}
