use greenroom::Program;

use crate::Folder;

/// `step.program` moves row `at` of a column-major table to an output, and zeroes `count`.
fn folder() -> Folder {
    let mut p = Program::builder("step");
    let (table, count, at) = (p.input("i32[2,3]{0,1}"), p.input("u8[]"), p.scalar_in(0..3));
    let column = p.new_output("i32[2]");
    p.output(count);
    p.repeat(2, |p, _| p.sliced(table.slice((0, at), [2, 1]), |p, part| p.copy(part, column)));
    p.fill(count, 0u8);

    let folder = Folder::new();
    folder.write("step.program", p.build().unwrap().to_bytes().unwrap());
    folder.save("table.npy", &[1, 2, 3, 4, 5, 6], &[2, 3]);
    folder.save("count.npy", &[9u8], &[]);
    folder
}

#[test]
fn arguments_fill_parameters_and_outputs_in_order() {
    for arguments in [
        "in:table.npy inout:count.npy:n.npy i32:1 out:i32[2]:column.npy",
        "out:i32[2]:column.npy in:table.npy in:count.npy i32:1 out:u8[]:n.npy",
    ] {
        let folder = folder();
        folder.run(0, &format!("run step.program {arguments}"));
        folder.assert_holds("column.npy", &[2, 5], &[2]);
        folder.assert_holds("n.npy", &[0u8], &[]);
    }
}

#[test]
fn wrong_arguments_are_named() {
    let folder = folder();
    for (arguments, words) in [
        ("in:table.npy", "takes 3 arguments, not 1"),
        ("i32:1 in:count.npy i32:1", "argument 0: it must be an array"),
        ("inout:table.npy:t.npy in:count.npy i32:1", "no output aliases it"),
        ("in:table.npy in:count.npy i32:1 out:i32[2]:c.npy", "output 1 is u8[], and has no `out:`"),
        ("in:table.npy inout:count.npy:n.npy i32:1 out:i32[3]:c.npy", "not i32[3]"),
        ("in:count.npy inout:count.npy:n.npy i32:1 out:i32[2]:c.npy", "count.npy: the array is u8[]"),
        ("in:table.npy inout:count.npy:n.npy i32:3 out:i32[2]:c.npy", "outside its declared range"),
    ] {
        folder.fails(2, &format!("run step.program {arguments}"), words);
    }
}

#[test]
fn a_damaged_program_is_refused() {
    let folder = folder();
    let mut bytes = std::fs::read(folder.path("step.program")).unwrap();
    folder.write("short.program", &bytes[..bytes.len() / 2]);
    bytes[40] ^= 1;
    folder.write("changed.program", bytes);
    folder.fails(2, "run short.program", "truncated");
    folder.fails(2, "inspect changed.program", "corrupt");
    folder.fails(2, "run k.ptx", "not a stored greenroom program");
    folder.write("notes.txt", "no program");
    folder.fails(2, "inspect notes.txt", "not a stored greenroom program");
}

#[test]
fn inspection_says_how_steps_are_lowered() {
    let folder = folder();
    let text = folder.run(0, "inspect step.program");
    assert!(text.contains("step 0: unrolled\nstep 1: an address that each run patches"), "{text}");
    assert!(folder.run(0, "inspect step.program --dot").starts_with("digraph"));
    let json: serde_json::Value =
        serde_json::from_str(&folder.run(0, "inspect step.program --json")).unwrap();
    let (sliced, decision) = (&json["steps"][1], &json["lowering"]["decisions"][1]);
    assert_eq!([&sliced["op"], &decision["strategy"]], ["sliced", "patched-address"], "{json:#}");
    assert_eq!(json["parameters"][2]["range"], serde_json::json!([0, 2]));
    assert_eq!((&json["steps"][2]["parent"], &json["lowering"]["graphs"]), (&1.into(), &1.into()));
}

#[test]
fn a_packed_input_must_fit_its_type() {
    let mut p = Program::builder("packed");
    let x = p.input("i4[2]");
    p.output(x);
    let folder = Folder::new();
    folder.write("packed.program", p.build().unwrap().to_bytes().unwrap());
    folder.save("x.npy", &[-8i8, 100], &[2]);
    folder.fails(2, "run packed.program inout:x.npy:y.npy", "100");
}

#[test]
fn numbers_set_run_time_sizes() {
    let mut p = Program::builder("copy");
    let n = p.scalar::<i32>();
    let (x, y) = (p.input(n.rows_of("i32[8,2]")), p.new_output(n.rows_of("i32[8,2]")));
    p.copy(x, y);
    let folder = Folder::new();
    folder.write("copy.program", p.build().unwrap().to_bytes().unwrap());
    folder.save("x.npy", &[1, 2, 3, 4], &[2, 2]);
    folder.run(0, "run copy.program i32:2 in:x.npy out:i32[2,2]:y.npy");
    folder.assert_holds("y.npy", &[1, 2, 3, 4], &[2, 2]);
    for wrong in [-1, 3, 9] {
        folder.run(2, &format!("run copy.program i32:{wrong} in:x.npy out:i32[2,2]:y.npy"));
    }
}
