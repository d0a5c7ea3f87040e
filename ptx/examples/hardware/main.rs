//! Compares the interpreter with a GPU of compute capability 9.0.
//!
//! ```text
//! hardware compare DIR    every instruction form and sound gallery kernel; writes to DIR the
//!                         recording that the tests use, and the answers of each form that differs
//! hardware bugs           lists the gallery's buggy kernels and their kinds
//! hardware launch KERNEL  runs one gallery kernel, to be watched by compute-sanitizer
//! ```

mod gpu;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use bytemuck::cast_slice;
use cudarc::driver::DriverError;
use gpu::{Buffer, Gpu};
use std::{error::Error, fmt::Write, fs, path::Path, thread};
use support::forms::{self, CASES, Form, WARPS};
use support::gallery::{self, Exhibit};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["compare", folder] => compare(&Gpu::open()?, Path::new(folder))?,
        ["bugs"] => gallery::exhibits()
            .iter()
            .for_each(|it| it.bug.iter().for_each(|(kind, _)| println!("{} {kind}", it.kernel))),
        ["launch", name] => {
            let exhibit =
                gallery::exhibits().into_iter().find(|it| it.kernel == name).ok_or("no such kernel")?;
            run_exhibit(&Gpu::open()?, &exhibit, Buffer::Unset(4 * gallery::LEN))?;
        }
        _ => return Err("usage: hardware compare DIR | bugs | launch KERNEL".into()),
    }
    Ok(())
}

fn run_exhibit(gpu: &Gpu, exhibit: &Exhibit, out: Buffer<'_>) -> Result<Vec<u8>, DriverError> {
    let (module, input) = (gpu.load(exhibit.ptx)?, gallery::input_values());
    let buffers = [Buffer::Holding(cast_slice(&input)), out, Buffer::Holding(&[0; 4 * gallery::LEN])];
    let shape = (exhibit.blocks, exhibit.threads, gallery::DYNAMIC_SHARED_BYTES);
    // SAFETY: every gallery kernel takes three pointers.
    unsafe { Gpu::run(module, &exhibit.kernel, shape, buffers) }.map(|results| results.concat())
}

fn run_forms(gpu: &Gpu, forms: &[Form]) -> Result<Vec<Vec<u64>>, DriverError> {
    let kernels: String = forms.iter().map(|form| form.kernel(&format!("form_{}", form.key()))).collect();
    let module = gpu.load(&format!("{}{kernels}", forms::HEADER))?;
    let run = |form: &Form| {
        let (operands, zeros) = (form.operand_values(), vec![0; 8 * CASES * form.results.len()]);
        let buffers =
            [Buffer::Holding(cast_slice(&operands)), Buffer::Holding(&zeros), Buffer::Unset(16 * CASES)];
        // SAFETY: every form's kernel takes three pointers.
        let answers =
            unsafe { Gpu::run(module, &format!("form_{}", form.key()), (WARPS as u32, 32, 0), buffers) };
        answers
            .inspect_err(|_| eprintln!("at {}", form.text))
            .map(|[results, _]| bytemuck::pod_collect_to_vec(&results))
    };
    forms.iter().map(run).collect()
}

fn hex(values: &[u64]) -> String {
    values.iter().map(|value| format!(" {value:x}")).collect()
}

/// Prints how the interpreter's answers differ from the GPU's, if they do.
fn differs(form: &Form, theirs: &[u64]) -> bool {
    let (ours, operands) = (form.simulate(), form.operand_values());
    let wrong: Vec<usize> = (0..ours.len()).filter(|&at| !form.agree(at, ours[at], theirs[at])).collect();
    if let Some(&at) = wrong.first() {
        let first = at / 32 / form.results.len() * form.operands.len() * 32 + at % 32;
        let case: Vec<u64> = operands.into_iter().skip(first).step_by(32).take(form.operands.len()).collect();
        println!(
            "{} {} differ; from{} the GPU gives {:x}, not {:x}",
            form.text,
            wrong.len(),
            hex(&case),
            theirs[at],
            ours[at]
        );
    }
    !wrong.is_empty()
}

fn compare(gpu: &Gpu, folder: &Path) -> Result<(), Box<dyn Error>> {
    let forms = forms::forms();
    let share = forms.len().div_ceil(thread::available_parallelism()?.get());
    let answers = thread::scope(|scope| {
        let workers: Vec<_> =
            forms.chunks(share).map(|forms| scope.spawn(|| run_forms(gpu, forms))).collect();
        workers.into_iter().map(|it| it.join().expect("a worker panicked")).collect::<Result<Vec<_>, _>>()
    })?;

    let mut recording = format!("// Answers of an {}, written by the `hardware` example.\n", gpu.name);
    let (mut differences, mut different, mut kernels) = (String::new(), 0, 0);
    for (form, theirs) in forms.iter().zip(answers.iter().flatten()) {
        writeln!(recording, "{}{}", form.key(), hex(&form.recording(theirs)))?;
        if differs(form, theirs) {
            writeln!(differences, "{}\n{}", form.text, hex(theirs))?;
            different += 1;
        }
    }
    fs::write(folder.join("differences.txt"), differences)?;
    for exhibit in gallery::exhibits().iter().filter(|it| it.bug.is_none()) {
        let theirs = run_exhibit(gpu, exhibit, Buffer::Holding(&[0; 4 * gallery::LEN]));
        let theirs = theirs.inspect_err(|error| println!("{error}")).unwrap_or_default();
        writeln!(recording, "{} {:x}", exhibit.kernel, support::digest(&theirs))?;
        let ours = exhibit.results(0);
        if let Some(at) = (0..ours.len()).find(|&at| theirs.get(at) != Some(&ours[at])) {
            println!("{} differs from byte {at} of {}", exhibit.kernel, theirs.len());
            different += 1;
        }
        kernels += 1;
    }
    fs::write(folder.join("answers.txt"), recording)?;
    println!(
        "{}: {} forms of {CASES} cases and {kernels} kernels; {different} differ",
        gpu.name,
        forms.len()
    );
    if different == 0 { Ok(()) } else { Err("the interpreter and the GPU disagree".into()) }
}
