//! programs.md.

use greenroom::Param::{In, InOut, Out, Scalar};
use greenroom::sim::explore;
use greenroom::{Grid, Module, Program};

const PTX: &str = include_str!("sgd.ptx");
const KERNELS: &str = include_str!("kernels.ptx");

#[test]
fn a_step() {
    explore(2, |client| {
        let device = client.device(0)?;
        let (weights, gradients) =
            (device.upload(&[2f32; 1000], [1000])?, device.upload(&[10f32; 1000], [1000])?);

        let sgd = Module::from_ptx(PTX)?.kernel("sgd", [InOut, In, Scalar, Scalar])?;
        let mut p = Program::builder("step");
        let (w, g, rate) = (p.input("f32[1000]"), p.input("f32[1000]"), p.scalar::<f32>());
        // SAFETY: `sgd` updates `w` and reads `g`, within their 1,000 elements.
        unsafe { p.launch(&sgd, Grid::cover(1000, 256), (w, g, rate, 1000)) };
        p.output(w);
        let step = client.load(p.build()?)?;
        let [weights] = step.execute((weights.donate(), &gradients, 0.1f32))?;

        assert!(weights.to_vec::<f32>().wait()?.iter().all(|weight| (weight - 1.0).abs() < 1e-6));
        Ok(())
    });
}

#[test]
fn variables() {
    explore(8, |client| {
        let (device, module) = (client.device(0)?, Module::from_ptx(KERNELS)?);
        let mut p = Program::builder("amplify");
        let x = p.input("f32[3]");
        // SAFETY: each thread keeps to its own element.
        unsafe { p.launch(&module.kernel("amplify", [InOut])?, Grid::new(1, 3), (x,)) };
        p.output(x);
        let (amplify, x) = (client.load(p.build()?)?, device.upload(&[0.125f32, 0.5, 2.0], [3])?);

        device.variable(&module, "gain")?.write(&[4f32])?;
        let [x] = amplify.execute((x.donate(),))?;
        let clipped: Vec<u32> = device.variable(&module, "clipped")?.to_vec().wait()?;

        assert_eq!((x.to_vec::<f32>().wait()?, clipped), (vec![0.5, 1.0, 1.0], vec![2]));
        Ok(())
    });
}

#[test]
fn starting_early() {
    explore(8, |client| {
        let weigh = Module::from_ptx(KERNELS)?.kernel("weigh", [In, In, Out])?;
        let mut p = Program::builder("twice");
        let (weights, x) = (p.constant(&[2f32, 3.0], [2]), p.constant(&[1f32, 10.0], [2]));
        let (once, twice) = (p.temporary("f32[2]"), p.new_output("f32[2]"));
        for (from, to) in [(x, once), (once, twice)] {
            // SAFETY: each thread keeps to its own element.
            unsafe { p.launch(&weigh, Grid::new(1, 2).start_early(), (weights, from, to)) };
        }
        let program = client.load(p.build()?)?;
        assert_eq!(program.lowering(&client.device(0)?)?.early_starts, 1);
        let [y] = program.execute(())?;
        assert_eq!(y.to_vec::<f32>().wait()?, [4.0, 90.0]);
        Ok(())
    });
}

#[test]
fn slices() {
    const VOCABULARY: usize = 1;
    explore(8, |client| {
        let (decode, grid) =
            (Module::from_ptx(KERNELS)?.kernel("decode", [Out, Out, InOut])?, Grid::new(1, 1));
        let mut p = Program::builder("decode");
        let (cache, logits) = (p.new_output("i32[4,1]"), p.new_output("i32[2,1]"));
        let (position, tokens) = (p.temporary("i32[]"), 2);
        p.clear(cache);
        p.fill(position, 1);

        p.repeat(tokens, |p, i| {
            p.sliced((cache.row(position), logits.slice((i, 0), [1, VOCABULARY])), |p, (row, out)| {
                // SAFETY: `decode` stays within one row of each.
                unsafe { p.launch(&decode, grid, (row, out, position)) };
            });
        });

        let [cache, logits] = client.load(p.build()?)?.execute(())?;
        assert_eq!(cache.to_vec::<i32>().wait()?, [0, 1, 2, 0]);
        assert_eq!(logits.to_vec::<i32>().wait()?, [-1, -2]);
        Ok(())
    });
}

#[test]
fn sizes_at_run_time() {
    explore(1, |client| {
        let (device, mut p) = (client.device(0)?, Program::builder("score"));
        let batch = p.scalar_in(0..=32);
        let (x, w) = (p.input(batch.rows_of("f32[32,768]")), p.input("f32[768,10]"));
        let scores = p.new_output(batch.rows_of("f32[32,10]"));
        p.matmul(x, w, scores);

        let ones = |rows: usize, columns| device.upload(&vec![1f32; rows * columns], [rows, columns]);
        let [scores] = client.load(p.build()?)?.execute((5, &ones(5, 768)?, &ones(768, 10)?))?;
        assert_eq!(scores.to_vec::<f32>().wait()?, [768.0; 50]);
        Ok(())
    });
}
