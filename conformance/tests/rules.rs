//! The manual's rules and the suite's cases name each other.

use std::collections::BTreeSet;

#[test]
fn each_rule_has_a_case_and_each_case_a_rule() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/behaviour.md")).unwrap();
    let first_cells = page.lines().filter_map(|row| Some(row.strip_prefix("| ")?.split_once(" |")?.0));
    let is_id = |cell: &&str| cell.get(1..).is_some_and(|number| number.parse::<u32>().is_ok());
    let rules: BTreeSet<_> = first_cells.filter(is_id).map(str::to_lowercase).collect();
    let id = |case: greenroom_conformance::Case| case.name().split_once('_').unwrap().0.to_owned();
    assert_eq!(rules, greenroom_conformance::cases().into_iter().map(id).collect());
}
