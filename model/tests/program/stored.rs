use greenroom_model::{Grid, Program, Result};

use crate::every_step;

const VERSION_1: &[u8] = include_bytes!("../data/version-1.program");

fn load(bytes: &[u8]) -> Result<Program> {
    // SAFETY: no program is run here.
    unsafe { Program::from_bytes(bytes) }
}

#[test]
fn the_version_1_file_still_loads() {
    assert_eq!(load(VERSION_1).unwrap(), every_step());
}

/// What version 2 adds. `data/version-2.program` holds it, so it never changes.
fn sizes_and_tables() -> Program {
    let mut p = Program::builder("sizes and tables");
    let (rows, columns) = (p.scalar_in(0..=8u32), p.scalar::<i32>());
    let (x, y) = (p.input(rows.rows_of("i32[8,4]")), p.new_output(rows.rows_of("i32[8,4]")));
    let flat = p.reshape(y, [32]);
    // SAFETY: it is never run.
    unsafe { p.launch(&crate::add(), Grid::new(rows, 1), (vec![flat, flat], x, 1u32)) };
    p.sliced(y.slice((0, 1), [1, 3]).sized(1, columns), |p, window| p.clear(window));
    p.build().unwrap()
}

#[test]
fn the_version_2_file_still_loads() {
    assert_eq!(load(include_bytes!("../data/version-2.program")).unwrap(), sizes_and_tables());
}

#[test]
fn a_program_round_trips_to_an_equal_one_and_the_same_bytes() {
    let bytes = every_step().to_bytes().unwrap();
    assert_eq!(load(&bytes).unwrap(), every_step());
    assert_eq!(load(&bytes).unwrap().to_bytes().unwrap(), bytes);
}

#[test]
fn every_truncation_flipped_bit_and_addition_is_detected() {
    for at in 0..VERSION_1.len() {
        assert!(load(&VERSION_1[..at]).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut changed = VERSION_1.to_vec();
            changed[at] ^= 1 << bit;
            assert!(load(&changed).is_err(), "bit {bit} of byte {at}");
        }
    }
    assert!(load(&[VERSION_1, b"\n"].concat()).is_err());
    assert!(load(&[VERSION_1, VERSION_1].concat()).is_err());
}

#[test]
fn the_deepest_program_round_trips() {
    fn nest(p: &mut greenroom_model::Builder, depth: usize) {
        if depth > 0 {
            p.repeat(1, |p, _| nest(p, depth - 1));
        }
    }
    let mut p = Program::builder("deep");
    nest(&mut p, Program::MAX_NESTING);
    let program = p.build().unwrap();
    assert_eq!(load(&program.to_bytes().unwrap()).unwrap(), program);
}

#[test]
fn the_dump_reads_well() {
    assert_eq!(every_step().to_string(), include_str!("../data/every-step.txt"));
}

#[test]
fn a_drawing_shows_dependencies_and_keeps_names_as_text() {
    let mut p = Program::builder("a \"b\"\n\\N &lt;");
    let (x, y, z) = (p.temporary("u8[1]"), p.temporary("u8[1]"), p.new_output("u8[1]"));
    p.fill(x, 1u8);
    p.fill(y, 2u8);
    p.sequence("\"]; evil", |p| p.copy(x, z));
    let dot = p.build().unwrap().to_dot();
    let edges: Vec<_> = dot.lines().filter(|line| line.contains("->")).collect();
    assert_eq!(edges, ["step2 -> step3 [style=dashed];", "step0 -> step2;"]);
    assert!(dot.contains(r#"label="a \"b\" \\N &amp;lt;";"#), "{dot}");
    assert!(dot.contains(r#"[label="2: sequence \"\\\"]; evil\""];"#), "{dot}");
}
