//! Rules T1 to T12: uploads, downloads and copies.

use std::future::ready;
use std::sync::{Arc, Mutex};

use greenroom::faults::{Fault, When};
use greenroom::{Buffer, Element, ElementType, MemoryKind, MemorySpace, Result, Shape, Upload, bf16, f16};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::harness::{Rig, Signal, injected, is_pending, quiet_panic};
use crate::kernels::{read, vector};

cases![
    t1_every_type_layout_and_space_round_trips,
    t1_large_transfers_round_trip_in_bounded_staging,
    t1_transfers_pass_kernels_and_parked_work,
    t1_unread_downloads_hold_up_no_other,
    t1_a_failed_transfer_is_reported,
    t2_copied_data_is_free_at_once,
    t3_borrowed_data_is_kept_until_done,
    t4_zero_copy_where_it_is_possible,
    t5_done_fires_once_in_every_mode,
    t5_done_follows_the_release_even_on_refusal,
    t6_strides_may_be_negative_or_zero,
    t6_bad_strides_are_refused,
    t7_layouts_convert_across_chunks: once,
    t7_random_layouts_and_strides_agree_with_a_reference,
    t7_any_nonzero_byte_is_true,
    t7_a_value_that_does_not_fit_is_refused: once,
    t8_a_wrong_destination_is_an_error,
    t9_a_lazy_destination_may_come_later,
    t9_a_failed_destination_fails_one_download,
    t9_a_lazy_destination_may_use_the_client,
    t10_raw_ranges_move_unconverted,
    t11_a_raw_write_keeps_its_place,
    t12_copies_go_anywhere,
    t12_a_copy_never_waits_and_carries_poison,
    u9_a_host_write_waits_for_the_upload,
    u10_host_memory_is_never_shared_unasked,
];

/// More than two staging chunks, and not a whole number of them.
const LARGE: usize = (5 << 20) + 12;

fn noise(len: usize, seed: u64) -> Vec<u8> {
    // A prime period, so that a chunk in the wrong place shows.
    let period: Vec<u8> = (0..65_521u64)
        .take(len)
        .map(|i| ((i + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect();
    let mut bytes = period.repeat(len.div_ceil(period.len().max(1)));
    bytes.truncate(len);
    bytes
}

fn t1_every_type_layout_and_space_round_trips(rig: &Rig) -> Result<()> {
    fn bytes_as<T: Element>(buffer: &Buffer) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&buffer.to_vec::<T>().wait()?).to_vec())
    }
    for &element in ElementType::ALL {
        let download = match element.host_type() {
            ElementType::Bool => bytes_as::<bool>,
            ElementType::I8 => bytes_as::<i8>,
            ElementType::I16 => bytes_as::<i16>,
            ElementType::I32 => bytes_as::<i32>,
            ElementType::I64 => bytes_as::<i64>,
            ElementType::U16 => bytes_as::<u16>,
            ElementType::U32 => bytes_as::<u32>,
            ElementType::U64 => bytes_as::<u64>,
            ElementType::F16 => bytes_as::<f16>,
            ElementType::BF16 => bytes_as::<bf16>,
            ElementType::F32 => bytes_as::<f32>,
            ElementType::F64 => bytes_as::<f64>,
            ElementType::C64 => bytes_as::<[f32; 2]>,
            ElementType::C128 => bytes_as::<[f64; 2]>,
            _ => bytes_as::<u8>,
        };
        let spare = if element == ElementType::Bool { 7 } else { 8 - element.bits().min(8) };
        let in_range =
            |byte: u8| if element.is_signed_integer() { (byte as i8 >> spare) as u8 } else { byte >> spare };
        let data: Vec<_> = noise(45 * element.host_bytes(), rig.seed).into_iter().map(in_range).collect();
        for layout in [[2, 1, 0], [0, 1, 2], [1, 2, 0], [2, 0, 1]] {
            let shape = Shape::new(element, [3, 5, 3])?.with_layout(layout)?;
            for space in rig.device.memory_spaces() {
                assert_eq!(
                    download(&space.upload_as(&shape).untyped().copy(&data)?)?,
                    data,
                    "{shape} in {space}"
                );
            }
        }
    }
    Ok(())
}

fn t1_large_transfers_round_trip_in_bounded_staging(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.staging_bytes = 6 << 20)?;
    let data = Arc::<[u8]>::from(noise(LARGE, rig.seed));
    for space in rig.device.memory_spaces() {
        let borrowed = space.upload_as(&Shape::of::<u8>([LARGE])?).take(data.clone())?;
        let downloads = [borrowed.to_vec::<u8>(), space.upload(&data, [LARGE])?.to_vec()];
        let mut into = vec![0; LARGE];
        borrowed.download_to_slice(&mut into)?;
        assert!(into == *data);
        for download in downloads {
            assert!(download.wait()? == *data);
        }
    }
    assert!(rig.device.staging_bytes() <= 6 << 20);
    Ok(())
}

fn t1_transfers_pass_kernels_and_parked_work(rig: &Rig) -> Result<()> {
    pass_blocked_work(rig)?;
    pass_blocked_work(&rig.with_options(|options| options.staging_bytes = 6 << 20)?)
}

fn pass_blocked_work(rig: &Rig) -> Result<()> {
    let ((promise, gate), increment) = (rig.client.promise(), rig.increment(1)?);
    let parked = increment.call(rig.ints(&[1])?.donate()).after(&gate).run()?.outputs.remove(0);
    let holds = [rig.faults.hold_queues("compute"), rig.faults.hold_queues("copy out")];
    let [running] = increment.execute(&rig.ints(&[10])?)?;
    let blocked: Vec<_> = (0..20).flat_map(|_| [parked.to_vec::<i32>(), running.to_vec()]).collect();

    for len in [4, LARGE] {
        let data = noise(len, 1);
        assert!(rig.device.upload(&data, [len])?.to_vec::<u8>().wait()? == data);
    }
    let queue = rig.device.create_queue("unrelated", 0)?;
    assert_eq!(read(&increment.call(&rig.ints(&[20])?).on_queue(&queue).run()?.outputs[0])?, [21]);
    drop(holds);
    promise.succeed();
    for (index, download) in blocked.into_iter().enumerate() {
        assert_eq!(download.wait()?, [[2], [11]][index % 2]);
    }
    Ok(())
}

fn t1_unread_downloads_hold_up_no_other(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.staging_bytes = 10 << 20)?;
    let buffers: Vec<_> = (0..60)
        .map(|value| rig.ints(&vec![value; [1, 10_000][value as usize % 2]]))
        .collect::<Result<_>>()?;
    let downloads: Vec<_> = buffers.iter().map(Buffer::to_vec::<i32>).collect();
    for (value, download) in downloads.into_iter().enumerate().rev() {
        assert_eq!(download.wait()?[0], value as i32);
    }
    Ok(())
}

fn t1_a_failed_transfer_is_reported(rig: &Rig) -> Result<()> {
    for (len, nth) in [(4, 1), (LARGE, 1), (LARGE, 3)] {
        let data = noise(len, 2);
        rig.faults.inject(Fault::Transfer, When::Nth(nth));
        assert_error!(rig.device.upload(&data, [len])?.ready().wait(), DeviceFault);

        let sound = rig.device.upload(&data, [len])?;
        sound.ready().wait()?;
        rig.faults.inject(Fault::Transfer, When::Nth(nth));
        assert_error!(sound.to_vec::<u8>().wait(), DeviceFault);
        assert!(sound.to_vec::<u8>().wait()? == data);
    }
    Ok(())
}

fn t2_copied_data_is_free_at_once(rig: &Rig) -> Result<()> {
    for len in [1, 100_000, LARGE] {
        let mut data = vec![1u8; len];
        let buffer = rig.device.upload(&data, [len])?;
        data.fill(2);
        let reused = rig.device.upload(&data, [len])?;
        drop(data);
        assert!(
            buffer.to_vec::<u8>().wait()? == vec![1; len] && reused.to_vec::<u8>().wait()? == vec![2; len]
        );
    }
    Ok(())
}

fn t3_borrowed_data_is_kept_until_done(rig: &Rig) -> Result<()> {
    let (mut data, done) = (Arc::<[u8]>::from(vec![1; LARGE]), Signal::new());
    let upload = rig.device.memory().upload_as(&Shape::of::<u8>([LARGE])?).on_done(done.notifier());
    let buffer = upload.take(data.clone())?;
    done.next();
    Arc::get_mut(&mut data).expect("done means that the data has been let go").fill(2);
    assert!(buffer.to_vec::<u8>().wait()? == vec![1; LARGE]);
    Ok(())
}

fn t4_zero_copy_where_it_is_possible(rig: &Rig) -> Result<()> {
    let (data, done) = (Arc::<[i32]>::from([1, 2, 3, 4]), Signal::new());
    let (host, square) = (rig.device.memory_space(MemoryKind::UnpinnedHost), Shape::of::<i32>([2, 2])?);
    assert!(host.upload_as(&square).would_share(&data));
    let shared = host.upload_as(&square).on_done(done.notifier()).share(data.clone())?;
    assert_eq!(shared.external_reference()?.address()?, data.as_ptr() as u64);
    let on_device = shared.copy_to(&rig.device.memory())?;
    assert!(done.is_quiet());
    drop(shared);
    done.next();
    assert_eq!((Arc::strong_count(&data), read(&on_device)?), (1, vec![1, 2, 3, 4]));

    let misaligned = host.upload_as(&Shape::of::<i32>([1])?).strides(1, [4]);
    assert!(!misaligned.would_share(&data));
    for upload in [rig.device.memory().upload_as(&square), host.upload_as(&square.with_layout([0, 1])?)] {
        assert!(!upload.would_share(&data));
        let copied = upload.on_done(done.notifier()).share(data.clone())?;
        done.next();
        assert_eq!(read(&copied)?, [1, 2, 3, 4]);
    }
    Ok(())
}

fn t5_done_fires_once_in_every_mode(rig: &Rig) -> Result<()> {
    type Start = fn(Upload, Vec<u8>) -> Result<Buffer>;
    let modes: [Start; 3] = [
        |upload, data| upload.copy(&data),
        |upload, data| upload.take(data),
        |upload, data| upload.share(data),
    ];
    let tight = rig.with_options(|options| options.memory_limit = Some(0))?;
    let done = Signal::new();
    for (start, len) in modes.into_iter().flat_map(|mode| [(mode, 8), (mode, 3 << 20)]) {
        let shape = Shape::of::<u8>([len])?;
        let attempt = |space: MemorySpace, given: usize| {
            let result = start(space.upload_as(&shape).on_done(done.notifier()), vec![0; given]);
            let result = result.and_then(|buffer| buffer.ready().wait());
            done.next();
            result
        };
        attempt(rig.device.memory(), len)?;
        attempt(rig.device.memory_space(MemoryKind::UnpinnedHost), len)?;
        assert_error!(attempt(rig.device.memory(), len - 1), InvalidArgument);
        assert_error!(attempt(tight.device.memory(), len), ResourceExhausted);
        rig.faults.inject(Fault::Transfer, When::Next);
        assert_error!(attempt(rig.device.memory(), len), DeviceFault);
    }
    assert!(done.is_quiet());
    Ok(())
}

fn t5_done_follows_the_release_even_on_refusal(rig: &Rig) -> Result<()> {
    /// Lingers in its destructor, to give a premature notification time to arrive.
    struct Data(Arc<Mutex<Signal<()>>>);
    impl AsRef<[u8]> for Data {
        fn as_ref(&self) -> &[u8] {
            &[]
        }
    }
    impl Drop for Data {
        fn drop(&mut self) {
            // A notification that is taken here is missed below.
            self.0.lock().unwrap().is_quiet();
        }
    }
    let done = Arc::new(Mutex::new(Signal::new()));
    for start in [Upload::take, Upload::share] {
        let upload =
            rig.device.memory().upload_as(&Shape::of::<u8>([1])?).on_done(done.lock().unwrap().notifier());
        assert_error!(start(upload, Data(done.clone())), InvalidArgument);
        done.lock().unwrap().next();
    }
    Ok(())
}

fn t6_strides_may_be_negative_or_zero(rig: &Rig) -> Result<()> {
    let (shape, host) = (Shape::of::<i16>([2, 3])?, [0i16, 1, 2, 3, 4, 5, 6, 7]);
    for (origin, strides, expected) in [
        (0, [2, 4], [0, 2, 4, 1, 3, 5]),
        (14, [-8, -2], [7, 6, 5, 3, 2, 1]),
        (2, [0, 2], [1, 2, 3, 1, 2, 3]),
        (8, [-8, 0], [4, 4, 4, 0, 0, 0]),
        (1, [0, 2], [0x100, 0x200, 0x300, 0x100, 0x200, 0x300]),
    ] {
        for shape in [shape.clone(), shape.with_layout([0, 1])?] {
            let buffer = rig.device.memory().upload_as(&shape).strides(origin, strides).copy(&host)?;
            assert_eq!(buffer.to_vec::<i16>().wait()?, expected, "{origin} {strides:?}");
        }
    }
    let empty =
        rig.device.memory().upload_as(&Shape::of::<i16>([0, 3])?).strides(99, [isize::MAX, isize::MIN]);
    assert!(empty.copy(&host)?.to_vec::<i16>().wait()?.is_empty());
    Ok(())
}

fn t6_bad_strides_are_refused(rig: &Rig) -> Result<()> {
    let shape = Shape::of::<i32>([2, 3])?;
    let upload = |origin, strides: &[isize]| {
        rig.device.memory().upload_as(&shape).strides(origin, strides).copy(&[0; 6])
    };
    assert_error!(upload(0, &[4]), InvalidArgument, "needs 2 strides");
    for (origin, strides) in [
        (1, [12, 4]),
        (0, [12, -4]),
        (0, [13, 4]),
        (usize::MAX, [0, 0]),
        (0, [isize::MAX; 2]),
        (20, [isize::MIN; 2]),
    ] {
        assert_error!(upload(origin, &strides), InvalidArgument, "the host array has 24");
    }
    assert_error!(rig.device.upload(&[0; 5], [2, 3]), InvalidArgument, "6 elements", "has 5");
    assert_error!(
        rig.device.memory().upload_as(&shape).copy(&[0f32; 6]),
        InvalidArgument,
        "from i32, not from f32"
    );
    assert_eq!(rig.device.memory_stats()?.allocation_count, 0);
    Ok(())
}

fn t7_layouts_convert_across_chunks(rig: &Rig) -> Result<()> {
    let (rows, columns) = (2051, 2053);
    let data: Vec<u8> = noise(rows * columns, 3).iter().map(|byte| byte >> 4).collect();
    for element in [ElementType::U8, ElementType::U4] {
        let shape = Shape::new(element, [rows, columns])?.with_layout([0, 1])?;
        let buffer = rig.device.memory().upload_as(&shape).copy(&data)?;
        let (stored, bits) = (buffer.read_bytes(0, buffer.byte_size()).wait()?, element.bits());
        for index in (0..rows * columns).step_by(997) {
            let value = stored[index * bits / 8] >> (index * bits % 8) & 0xf;
            assert_eq!(value, data[index % rows * columns + index / rows]);
        }
        assert!(buffer.to_vec::<u8>().wait()? == data);
    }
    Ok(())
}

fn t7_random_layouts_and_strides_agree_with_a_reference(rig: &Rig) -> Result<()> {
    let (spaces, mut random) = (rig.device.memory_spaces(), ChaCha8Rng::seed_from_u64(rig.seed));
    for space in spaces.iter().cycle().take(150) {
        let mut choices = [0; 32];
        random.fill_bytes(&mut choices);
        crate::layouts::check(space, &choices);
    }
    Ok(())
}

fn t7_a_value_that_does_not_fit_is_refused(rig: &Rig) -> Result<()> {
    use ElementType::{F4E2M1, I2, I4, U2, U4};
    let memory = rig.device.memory();
    for (element, range) in [(I2, -2..=1), (I4, -8..=7), (U2, 0..=3), (U4, 0..=15), (F4E2M1, 0..=15)] {
        for byte in 0..=u8::MAX {
            let value = if element.is_signed_integer() { i16::from(byte as i8) } else { byte.into() };
            let upload = memory.upload_as(&Shape::new(element, [2])?).untyped().copy(&[0, byte]);
            assert_eq!(upload.is_ok(), range.contains(&value), "{value} as {element}");
        }
    }

    for len in [3, LARGE] {
        let (shape, mut data) = (Shape::new(I4, [len])?, vec![-8i8; len]);
        data[len - 1] = 100;
        let words = ["100", "i4", "-8 to 7", &format!("byte {}", len - 1)];
        for space in rig.device.memory_spaces() {
            let upload = || space.upload_as(&shape);
            let (manager, buffers) = space.transfer_manager(std::slice::from_ref(&shape))?;
            for refusal in [
                upload().copy(&data).map(drop),
                upload().take(data.clone()).map(drop),
                upload().share(data.clone()).map(drop),
                upload().strides(len - 1, [-1]).copy(&data).map(drop),
                manager.write_array(0, data.clone()).map(drop),
            ] {
                assert_error!(refusal, InvalidArgument, words[0], words[1], words[2], words[3]);
            }
            assert!(is_pending(&buffers[0].ready()));
        }
    }

    // What the strides pass over is no element.
    let evens = memory.upload_as(&Shape::new(I4, [2])?).strides(0, [2]).copy(&[-8i8, 100, 7])?;
    assert_eq!(evens.to_vec::<i8>().wait()?, [-8, 7]);
    Ok(())
}

fn t7_any_nonzero_byte_is_true(rig: &Rig) -> Result<()> {
    let flags = rig.device.upload(&[false; 3], [3])?;
    flags.write_bytes(1, [1, 0xfe])?;
    assert_eq!(bytemuck::cast_slice::<bool, u8>(&flags.to_vec().wait()?), [0, 1, 1]);
    Ok(())
}

fn t8_a_wrong_destination_is_an_error(rig: &Rig) -> Result<()> {
    let huge = rig.device.memory().poisoned(&vector(1 << 58), injected("no data"))?;
    assert_error!(read(&huge), DeadlineExceeded, "no data");
    for space in rig.device.memory_spaces() {
        let x = space.upload(&[1, 2, 3], [3])?;
        assert_error!(x.to_vec::<u32>().wait(), InvalidArgument, "as i32, not as u32");
        assert_error!(x.download_to_slice(&mut [0; 4]), InvalidArgument, "3 elements", "has 4");
        let (_, kept) = x.download_into(vec![7, 7]).wait_keeping_destination().unwrap_err();
        assert_eq!(kept, Some(vec![7, 7]));
        assert_eq!(x.download_into([0; 3]).wait()?, [1, 2, 3]);

        let poisoned = space.poisoned(&vector(2), injected("no data"))?;
        let (error, kept) = poisoned.download_into(vec![7, 7]).wait_keeping_destination().unwrap_err();
        assert_eq!((error, kept), (injected("no data"), Some(vec![7, 7])));
    }
    Ok(())
}

fn t9_a_lazy_destination_may_come_later(rig: &Rig) -> Result<()> {
    let ((produce, produced), (supply, supplied)) = (rig.client.promise(), rig.client.promise());
    let (x, asked) = (rig.ints(&[1, 2])?.donate_after(&produced)?, Signal::new());
    let ask = asked.sender();
    let download = x.download_lazily(move |shape| {
        ask(shape.clone());
        async { supplied.await.map(|()| vec![0; 2]) }
    });
    let [overwritten] = rig.increment(2)?.execute(x.donate())?;
    assert!(asked.is_quiet());
    produce.succeed();
    assert_eq!(asked.next(), vector(2));
    assert!(is_pending(download.done()));
    supply.succeed();
    assert_eq!((download.wait()?, read(&overwritten)?), (vec![1, 2], vec![2, 3]));
    assert!(asked.is_quiet());
    Ok(())
}

fn t9_a_failed_destination_fails_one_download(rig: &Rig) -> Result<()> {
    let x = rig.ints(&[1, 2])?;
    let lazily = |make: fn() -> Result<Vec<i32>>| x.download_lazily(move |_| ready(make())).wait();
    assert_error!(lazily(|| Err(injected("no room"))), DeadlineExceeded, "no room");
    assert_error!(lazily(|| Ok(vec![0; 3])), InvalidArgument, "has 3");
    assert_error!(lazily(|| quiet_panic()), Cancelled, "panicked");
    let [y] = rig.increment(2)?.execute(x.donate())?;
    assert_eq!(read(&y)?, [2, 3]);
    Ok(())
}

fn t9_a_lazy_destination_may_use_the_client(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.staging_bytes = 6 << 20)?;
    let x = rig.ints(&[7])?;
    let download = || {
        let device = rig.device.clone();
        x.download_lazily(move |_| {
            let uploads = (0..2).map(|_| device.upload(&vec![0u8; 1 << 20], [1 << 20]).map(drop));
            ready(uploads.collect::<Result<()>>().map(|()| [0]))
        })
    };
    let large = rig.device.memory().upload_as(&Shape::of::<u8>([LARGE])?).take(vec![1u8; LARGE])?;
    for download in [download(), download(), download()] {
        assert_eq!(download.wait()?, [7]);
    }
    large.ready().wait()
}

fn t10_raw_ranges_move_unconverted(rig: &Rig) -> Result<()> {
    let shape = Shape::of::<u16>([2, 2])?.with_layout([0, 1])?;
    for space in rig.device.memory_spaces() {
        let x = space.upload_as(&shape).copy(&[0x0201u16, 0x0403, 0x0605, 0x0807])?;
        assert_eq!(x.read_bytes(1, 5).wait()?, [2, 5, 6, 3, 4]);
        let (supply, supplied) = rig.client.promise();
        let later = x.read_bytes_lazily(6, 2, async { supplied.await.map(|()| [0; 2]) });
        x.write_bytes(5, [0xaa, 0xbb])?;
        supply.succeed();
        assert_eq!(
            (later.wait()?, x.to_vec::<u16>().wait()?),
            ([7, 8], vec![0x0201, 0xaa03, 0x0605, 0x08bb])
        );

        for (offset, len) in [(8, 1), (9, 0), (1, usize::MAX), (usize::MAX, 2)] {
            assert_error!(x.read_bytes(offset, len).wait(), InvalidArgument, "outside the buffer's 8");
        }
        assert_error!(x.write_bytes(7, [0, 0]), InvalidArgument, "outside");
        assert_error!(x.write_bytes(usize::MAX, [0, 0]), InvalidArgument, "outside");
    }
    Ok(())
}

fn t11_a_raw_write_keeps_its_place(rig: &Rig) -> Result<()> {
    let (slow_copy, x, (promise, gate)) = (rig.slow_copy(1)?, rig.ints(&[1])?, rig.client.promise());
    let [running] = slow_copy.execute(&x)?;
    let parked = slow_copy.call(&x).after(&gate).run()?;
    let written = x.external_reference()?.write_bytes(0, [2])?;
    let [later] = slow_copy.execute(&x)?;
    x.write_bytes(0, [3])?;
    assert!(is_pending(&written));
    promise.succeed();
    assert_eq!([read(&running)?, read(&parked.outputs[0])?, read(&later)?, read(&x)?], [[1], [1], [2], [3]]);
    Ok(())
}

fn everywhere(rig: &Rig, other: &Rig) -> Result<Vec<MemorySpace>> {
    Ok([rig.device.memory_spaces(), rig.client.device(1)?.memory_spaces(), other.device.memory_spaces()]
        .concat())
}

fn t12_copies_go_anywhere(rig: &Rig) -> Result<()> {
    let spaces = everywhere(rig, &rig.with_options(|_| {})?)?;
    for (from, to) in spaces[..3].iter().flat_map(|from| spaces.iter().map(move |to| (from, to))) {
        let original = from.upload(&[1, 2], [2])?;
        let copy = original.copy_to(to)?;
        original.write_bytes(0, [8])?;
        copy.write_bytes(4, [9])?;
        assert_eq!(
            (copy.memory_space(), read(&copy)?, read(&original)?),
            (to.clone(), vec![1, 9], vec![8, 2])
        );
    }
    let data = noise(LARGE, rig.seed);
    let mut travelling = rig.device.upload(&data, [LARGE])?;
    for index in [3, 6, 2, 1, 0] {
        travelling = travelling.copy_to(&spaces[index])?;
    }
    assert!(travelling.to_vec::<u8>().wait()? == data);
    Ok(())
}

fn t12_a_copy_never_waits_and_carries_poison(rig: &Rig) -> Result<()> {
    let spaces = everywhere(rig, &rig.with_options(|_| {})?)?;
    for outcome in [Ok(()), Err(injected("no source"))] {
        let (promise, gate) = rig.client.promise();
        let source = rig.ints(&[5])?.donate_after(&gate)?;
        let copies: Vec<_> = spaces.iter().map(|space| source.copy_to(space)).collect::<Result<_>>()?;
        drop(source);
        promise.resolve(outcome.clone());
        for copy in copies {
            assert_eq!(read(&copy), outcome.clone().map(|()| vec![5]));
        }
    }
    Ok(())
}

fn u9_a_host_write_waits_for_the_upload(rig: &Rig) -> Result<()> {
    let pinned = rig.device.memory_space(MemoryKind::PinnedHost).upload(&[1; 10_000], [10_000])?;
    let on_device = pinned.copy_to(&rig.device.memory())?;
    pinned.write_bytes(4 * 9_999, [2])?;
    assert_eq!(read(&pinned)?.iter().sum::<i32>(), 10_001);
    let again = pinned.copy_to(&rig.device.memory())?;
    drop(pinned);
    let _would_reuse = rig.device.memory_space(MemoryKind::PinnedHost).upload(&[3; 10_000], [10_000])?;
    assert_eq!([read(&on_device)?.iter().sum::<i32>(), read(&again)?.iter().sum()], [10_000, 10_001]);
    Ok(())
}

fn u10_host_memory_is_never_shared_unasked(rig: &Rig) -> Result<()> {
    for (space, len) in
        rig.device.memory_spaces().iter().flat_map(|space| [4, 100, 1 << 20].map(|len| (space, len)))
    {
        let mut host = Arc::<[i32]>::from(vec![0; len]);
        let buffers = [space.upload(&host, [len])?, space.upload_as(&vector(len)).take(host.clone())?];
        buffers[1].ready().wait()?;
        Arc::get_mut(&mut host).expect("a finished upload keeps nothing").fill(-1);
        for buffer in buffers {
            assert!(read(&buffer)? == vec![0; len]);
        }
    }
    Ok(())
}
