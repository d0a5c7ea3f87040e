//! User objects: the program's resources, which live for as long as some graph needs them.

use std::sync::Arc;

use crate::driver::{HostCall, HostFunction, lock};
use crate::pointer::Out;
use crate::status::Status;

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;
/// The most references that one call takes.
const MOST: u32 = 1 << 16;

/// Its destructor, which runs when the last reference goes.
pub(super) struct UserObject(HostCall);

impl Drop for UserObject {
    fn drop(&mut self) {
        self.0.start();
    }
}

calls! {
    fn cuUserObjectCreate(out: Out<'_, u64>, data: u64, destroy: HostFunction, count: u32, flags: u32) {
        let mut driver = lock()?;
        let destroy = destroy.filter(|_| count > 0 && flags == NO_DESTRUCTOR_SYNC && !out.is_null());
        let object = UserObject(HostCall::Function(destroy.ok_or(Status::INVALID_VALUE)?, data));
        out.set(driver.graphs.objects.insert((Arc::new(object), count)))
    }

    fn cuUserObjectRetain(object: u64, count: u32) {
        let mut driver = lock()?;
        let references = &mut driver.graphs.objects.get(object)?.1;
        references.checked_add(count).map(|sum| *references = sum).ok_or(Status::INVALID_VALUE)
    }

    fn cuUserObjectRelease(object: u64, count: u32) {
        let objects = &mut lock()?.graphs.objects;
        let references = &mut objects.get(object)?.1;
        *references = references.checked_sub(count).ok_or(Status::INVALID_VALUE)?;
        if *references == 0 { objects.remove(object).map(drop) } else { Ok(()) }
    }

    fn cuGraphRetainUserObject(graph: u64, object: u64, count: u32, flags: u32) {
        Status::INVALID_VALUE.unless((1..=MOST).contains(&count) && flags <= MOVE)?;
        let mut driver = lock()?;
        let reference = (object, driver.graphs.objects.get(object)?.0.clone());
        driver.graphs.graphs.get(graph)?.objects.extend(std::iter::repeat_n(reference, count as usize));
        drop(driver);
        if flags == MOVE { cuUserObjectRelease(object, count) } else { Ok(()) }
    }

    fn cuGraphReleaseUserObject(graph: u64, object: u64, count: u32) {
        let mut driver = lock()?;
        let objects = &mut driver.graphs.graphs.get(graph)?.objects;
        (0..count).try_for_each(|_| {
            let position = objects.iter().position(|it| it.0 == object).ok_or(Status::INVALID_VALUE)?;
            objects.swap_remove(position);
            Ok(())
        })
    }
}
