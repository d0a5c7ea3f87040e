//! Rules T13 to T17: the transfer manager.

use greenroom::faults::{Fault, When};
use greenroom::{Result, Shape};

use crate::harness::{Rig, injected, is_pending};
use crate::kernels::{read, vector};

cases![
    t13_readers_park_until_the_data_is_in,
    t14_chunks_land_in_any_order,
    t15_a_failure_poisons_one_buffer,
    t16_dropping_poisons_the_unfinished,
    t17_bad_pieces_are_refused,
];

fn t13_readers_park_until_the_data_is_in(rig: &Rig) -> Result<()> {
    let columns = Shape::of::<u8>([2, 2])?.with_layout([0, 1])?;
    let (manager, buffers) = rig.device.memory().transfer_manager(&[vector(2), columns])?;
    let [result] = rig.increment(2)?.execute(buffers[0].donate())?;
    let stored = buffers[1].read_bytes(0, 4);
    assert!(manager.buffer_count() == 2 && is_pending(&result.ready()));

    manager.write_array(0, [1, 2])?;
    assert_eq!(read(&result)?, [2, 3]);
    assert!(is_pending(stored.done()));
    manager.write_array(1, [1u8, 2, 3, 4])?;
    assert_eq!(stored.wait()?, [1, 3, 2, 4]);
    Ok(())
}

fn t14_chunks_land_in_any_order(rig: &Rig) -> Result<()> {
    const PIECE: usize = (2 << 20) + 5;
    for space in rig.device.memory_spaces() {
        let (manager, buffers) = space.transfer_manager(&[Shape::of::<u8>([2 * PIECE + 1])?])?;
        manager.write_chunk(0, PIECE + 1, vec![3; PIECE])?.wait()?;
        assert!(is_pending(&buffers[0].ready()));
        manager.write_chunk(0, 0, vec![1; PIECE])?;
        manager.write_last_chunk(0, PIECE, [2])?;
        assert!(buffers[0].to_vec::<u8>().wait()? == [vec![1; PIECE], vec![2], vec![3; PIECE]].concat());
    }
    Ok(())
}

fn t15_a_failure_poisons_one_buffer(rig: &Rig) -> Result<()> {
    let (manager, buffers) = rig.device.memory().transfer_manager(&[vector(2), vector(2), vector(2)])?;
    rig.faults.inject(Fault::Transfer, When::Next);
    assert_error!(manager.write_chunk(0, 0, [1; 4])?.wait(), DeviceFault);
    assert_error!(buffers[0].ready().wait(), DeviceFault);
    assert_error!(manager.write_last_chunk(0, 4, [1; 4])?.wait(), DeviceFault);
    manager.write_chunk(1, 0, [1; 4])?;
    manager.fail(1, injected("the file is truncated"))?;
    manager.write_array(2, [5, 6])?;

    assert_error!(read(&buffers[0]), DeviceFault);
    assert_error!(read(&buffers[1]), DeadlineExceeded, "truncated");
    assert_eq!(read(&buffers[2])?, [5, 6]);
    Ok(())
}

fn t16_dropping_poisons_the_unfinished(rig: &Rig) -> Result<()> {
    let (manager, buffers) = rig.device.memory().transfer_manager(&[vector(1), vector(1), vector(1)])?;
    let hold = rig.faults.hold_queues("upload");
    manager.write_array(0, [7])?;
    manager.write_chunk(1, 0, [1, 2])?;
    drop(manager);
    assert_error!(buffers[2].ready().wait(), Cancelled, "dropped");
    drop(hold);
    assert_error!(read(&buffers[1]), Cancelled, "dropped");
    assert_eq!(read(&buffers[0])?, [7]);
    Ok(())
}

fn t17_bad_pieces_are_refused(rig: &Rig) -> Result<()> {
    let (manager, buffers) = rig.device.memory().transfer_manager(&[vector(2)])?;
    assert_error!(manager.write_array(1, [1, 2]), InvalidArgument, "no buffer 1");
    assert_error!(manager.fail(1, injected("")), InvalidArgument, "no buffer 1");
    assert_error!(manager.write_array(0, [1, 2, 3]), InvalidArgument, "has 3");
    assert_error!(manager.write_array(0, [1u32, 2]), InvalidArgument, "not from u32");
    assert_error!(manager.write_last_chunk(0, 7, [0, 0]), InvalidArgument, "outside");
    assert_error!(manager.write_chunk(0, usize::MAX, [0, 0]), InvalidArgument, "outside");

    manager.write_chunk(0, 4, [2, 0, 0, 0])?;
    assert_error!(manager.write_last_chunk(0, 0, [0; 5]), InvalidArgument, "overlap");
    assert_error!(manager.write_array(0, [1, 2]), InvalidArgument, "overlap");
    manager.write_last_chunk(0, 0, [1, 0, 0, 0])?;
    assert_error!(manager.write_chunk(0, 0, []), InvalidArgument, "already");
    assert_error!(manager.fail(0, injected("")), InvalidArgument, "already");
    assert_eq!(read(&buffers[0])?, [1, 2]);
    Ok(())
}
