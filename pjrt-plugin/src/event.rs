//! `PJRT_Event`.

use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use greenroom::{Error, ErrorKind, Result, Transfer};

use crate::abi::{Handle, UserData};
use crate::callbacks::CALLBACKS;
use crate::error::{Failure, Status};
use crate::lock;

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

/// The end of a download, which whoever first hears of it carries out: the last copy of a small one.
type Collection = LazyLock<Result<()>, Box<dyn FnOnce() -> Result<()> + Send>>;

pub(crate) enum Event {
    Work(greenroom::Event),
    Download(greenroom::Event, Arc<Collection>),
    /// Made and set by the caller, with no client.
    Callers(Arc<Flag>),
}

#[derive(Default)]
pub(crate) struct Flag {
    result: OnceLock<Result<()>>,
    waiting: Mutex<Vec<Callback>>,
}

impl Handle for Event {
    const NAME: &str = "event";
}

impl Event {
    pub fn of(event: greenroom::Event) -> Box<Self> {
        Box::new(Self::Work(event))
    }

    pub fn of_download<V: 'static>(transfer: Transfer<V>) -> Box<Self> {
        let done = transfer.done().clone();
        Box::new(Self::Download(done, Arc::new(LazyLock::new(Box::new(|| transfer.wait().map(drop))))))
    }

    fn query(&self) -> Option<Result<()>> {
        match self {
            Self::Work(event) => event.query(),
            Self::Download(event, collection) => event.query().map(|_| Result::clone(collection)),
            Self::Callers(flag) => flag.result.get().cloned(),
        }
    }
}

pub(crate) fn create() -> Result<Box<Event>> {
    Ok(Box::new(Event::Callers(Arc::default())))
}

pub(crate) fn set(event: &Event, Status(result): Status) -> Result<()> {
    let Event::Callers(flag) = event else {
        return Err(Error::invalid("only an event from PJRT_Event_Create can be set"));
    };
    // A waiter may destroy the event as soon as it is set.
    let flag = flag.clone();
    let already = |_| Error::new(ErrorKind::FailedPrecondition, "the event has been set already");
    flag.result.set(result.clone()).map_err(already)?;
    let waiting = std::mem::take(&mut *lock(&flag.waiting));
    waiting.into_iter().for_each(|callback| callback(result.clone()));
    Ok(())
}

pub(crate) fn is_ready(event: &Event) -> Result<bool> {
    Ok(event.query().is_some())
}

pub(crate) fn error(event: &Event) -> Result<()> {
    event.query().unwrap_or_else(|| Err(Error::new(ErrorKind::FailedPrecondition, "the event is not ready")))
}

pub(crate) fn wait(event: &Event) -> Result<()> {
    match event {
        Event::Work(event) => event.wait(),
        Event::Download(event, collection) => event.wait().and_then(|()| Result::clone(collection)),
        Event::Callers(flag) => flag.result.wait().clone(),
    }
}

pub(crate) fn on_ready(
    event: &Event,
    callback: Option<unsafe extern "C" fn(*mut Failure, UserData)>,
    data: UserData,
) -> Result<()> {
    let callback = callback.ok_or_else(|| Error::invalid("the callback is null"))?;
    // SAFETY: the caller gave these two to be called once, from any thread.
    let report = move |result| unsafe { callback(Failure::of(result), data) };
    // The callback may destroy the event, so it must run with none of that borrowed.
    match event {
        Event::Work(event) => CALLBACKS.on_ready(event.clone(), report),
        Event::Download(event, collection) => {
            let collection = collection.clone();
            CALLBACKS.on_ready(event.clone(), move |_| report(Result::clone(&collection)));
        }
        Event::Callers(flag) => {
            let mut waiting = lock(&flag.waiting);
            let Some(result) = flag.result.get().cloned() else {
                waiting.push(Box::new(report));
                return Ok(());
            };
            drop(waiting);
            report(result);
        }
    }
    Ok(())
}
