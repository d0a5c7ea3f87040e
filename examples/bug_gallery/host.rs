//! Bugs in the code around the kernels.

use std::sync::{Arc, Mutex, OnceLock};

use greenroom::backend::{Backend, Heap};
use greenroom::faults::{Fault, When};
use greenroom::{Buffer, Client, Event, ForeignMemory, Result, sim};

use crate::Version::{self, Buggy, Fixed};

fn read(buffer: &Buffer) -> Result<Vec<i32>> {
    buffer.to_vec().wait()
}

/// Tasks append their results as they finish.
pub fn arrival_order(client: &Client, version: Version) -> Result<Vec<i32>> {
    let (device, arrived) = (client.device(0)?, Arc::new(Mutex::new(Vec::new())));
    let tasks = [1, 2, 3].map(|shard| {
        let (device, arrived) = (device.clone(), arrived.clone());
        sim::spawn_task(async move {
            let values = device.upload(&[shard], [1])?.to_vec::<i32>().await?;
            arrived.lock().unwrap().push(values[0]);
            Ok(values[0])
        })
    });
    let in_order = tasks.into_iter().map(|task| task.join()).collect::<Result<_>>()?;
    Ok(match version {
        Buggy => arrived.lock().unwrap().clone(),
        Fixed => in_order,
    })
}

/// A thread checks that a buffer is alive, and another donates it before the first can use it.
pub fn check_then_use(client: &Client, version: Version) -> Result<Vec<i32>> {
    let weights = client.device(0)?.upload(&[7], [1])?;
    let step = || weights.donate_after(&Event::succeeded());
    sim::scope(|scope| match version {
        Buggy => {
            let checkpoint = scope.spawn(|| if weights.is_deleted() { Ok(vec![7]) } else { read(&weights) });
            step().and(checkpoint.join())
        }
        Fixed => {
            // Once accepted, a download is ordered before any later donation.
            let download = weights.to_vec();
            let checkpoint = scope.spawn(|| download.wait());
            step().and(checkpoint.join())
        }
    })
}

/// A thread waits for work that is parked behind its own promise.
pub fn wait_before_promise(client: &Client, version: Version) -> Result<Vec<i32>> {
    let (promise, approved) = client.promise_with_label(|| "batch approved".into());
    let batch = client.device(0)?.upload(&[7], [1])?.donate_after(&approved)?;
    let download = batch.to_vec();
    if version == Buggy {
        download.done().wait()?;
    }
    promise.succeed();
    download.wait()
}

/// A loader's error path leaves its reader waiting. Only a failed transfer shows it.
pub fn silent_error_path(client: &Client, version: Version) -> Result<Vec<i32>> {
    sim::faults().inject(Fault::Transfer, When::Rate(0.2));
    let (device, (promise, loaded)) = (client.device(0)?, client.promise_with_label(|| "loaded".into()));
    let promise = Mutex::new(Some(promise));
    let load = || {
        let result = device.upload(&[7], [1]).and_then(|weights| weights.ready().wait());
        if result.is_ok() || version == Fixed {
            let promise = promise.lock().unwrap().take();
            promise.expect("there is one loader").resolve(result);
        }
    };
    sim::scope(|scope| {
        scope.spawn(load);
        // Either outcome is handled. What matters is that one comes.
        _ = loaded.wait();
    });
    Ok(Vec::new())
}

/// A layer and its parent keep each other alive, and the layer's weights with them.
pub fn reference_cycle(client: &Client, version: Version) -> Result<Vec<i32>> {
    struct Layer {
        weights: Buffer,
        parent: OnceLock<Box<dyn Send + Sync>>,
    }

    let weights = client.device(0)?.upload(&[7], [1])?.named("weights");
    let layer = Arc::new(Layer { weights, parent: OnceLock::new() });
    let model = Arc::new(vec![layer.clone()]);
    layer.parent.get_or_init(|| match version {
        Buggy => Box::new(model.clone()),
        Fixed => Box::new(Arc::downgrade(&model)),
    });
    read(&layer.weights)
}

/// Another library frees its memory when the view is dropped, while a download still needs it.
pub fn early_free(client: &Client, version: Version) -> Result<Vec<i32>> {
    let library = sim::simulator().devices().remove(0);
    let address = library.allocate(Heap::Device, 4)?;
    // SAFETY: it is called once. Whether the memory's uses have ended is what the simulator checks.
    let free = move || unsafe { library.free(Heap::Device, address) };
    let memory = ForeignMemory::new(address, "i32[1]".parse()?);
    let (memory, free_by_hand) = match version {
        Buggy => (memory, Some(free)),
        Fixed => (memory.on_delete(free), None),
    };
    // SAFETY: the allocation holds the shape, and the fixed version keeps it until the callback.
    let view = unsafe { client.device(0)?.view(memory) }?;
    view.write_bytes(0, 7i32.to_le_bytes())?.wait()?;
    let download = view.to_vec();
    drop(view);
    free_by_hand.into_iter().for_each(|free| free());
    download.wait()
}
