//! What the two ends of a transfer have in common: waiting, moving the data, and the verdict.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::send::check_token;
use super::turn::Waits;
use crate::backend::{Access, Action, Command, Operand, Region};
use crate::cluster::connect::Connecting;
use crate::cluster::group_queue::GroupQueueHandle;
use crate::error::Caller;
use crate::node::Busy;
use crate::node::heartbeat::{NodeInstance, Watch};
use crate::node::link::{Link, Route, SENDER};
use crate::node::record::Verdict;
use crate::node::scoped_store::{ScopedStore, ignore_outage};
use crate::node::sweep::ReceiverKeys;
use crate::node::transfers::{Address, Control, Transfers};
use crate::runtime::{Core, Job, OpRef, Task};
use crate::state::TransferId;
use crate::{Device, Error, ErrorKind, Event, Result};

const VERDICT: &str = "verdict";

pub(super) struct TransferTask {
    pub device: Device,
    pub control: Arc<Control>,
    pub task: Arc<Task>,
    pub origin: (&'static str, Caller),
    /// The time by which the caller wants it to have ended, and the timeout that this came from.
    deadline: Option<(Duration, Duration)>,
    /// When `collective_timeout` runs out, counted from `begin`. The time in `waits` is added to it.
    stalls_at: Duration,
    pub waits: Waits,
    /// The transfer's part of the store, once both ends are known.
    pub store: Option<ScopedStore>,
    /// For a send, its token. The send fails as soon as the verdict shows that another send, with another
    /// token, has used the descriptor.
    pub token: Option<u64>,
    watch: Option<Watch>,
    next_poll: Duration,
    /// Its entry in the device's order of collectives. That is open until the data has moved or the
    /// transfer has failed.
    pub transfer: TransferId,
    pub link: Option<(Route, Link)>,
    connecting: Option<Connecting>,
    moving: Option<(GroupQueueHandle, Event)>,
    /// Declared last, so that the client's shutdown waits until the other fields have been dropped.
    busy: Option<Busy>,
}

/// What a task is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// Something that wakes it.
    Woken,
    /// Something that it must keep asking about.
    Polled,
}

impl TransferTask {
    pub fn new(device: &Device, timeout: Option<Duration>, origin: (&'static str, Caller)) -> Self {
        let task = Task::for_transfer(&device.runtime);
        let control = Control::new(Waker::from(task.clone()));
        let (store, watch, link, moving, busy) = Default::default();
        Self {
            device: device.clone(),
            control,
            task,
            origin,
            deadline: timeout.map(|timeout| (device.runtime.host.now().saturating_add(timeout), timeout)),
            stalls_at: Duration::MAX,
            waits: Waits::default(),
            store,
            token: None,
            watch,
            next_poll: Duration::ZERO,
            transfer: device.with(Core::open_transfer).expect("a transfer has a buffer, so this is no fork"),
            link,
            connecting: None,
            moving,
            busy,
        }
    }

    /// Runs `body` on the thread of transfers.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(self, body: impl FnOnce(Self) -> F) -> Result<()> {
        let (runtime, task) = (self.device.runtime.clone(), self.task.clone());
        task.start(&runtime, body(self))
    }

    pub fn transfers(&self) -> &Transfers {
        &self.device.runtime.node.transfers
    }

    pub fn address(&self) -> Address {
        Address {
            device: self.device.id() as u64,
            incarnation: self.device.runtime.node.instance.incarnation,
        }
    }

    pub fn instance_at(&self, address: Address) -> Result<NodeInstance> {
        let node =
            self.device.runtime.topology().node_of(usize::try_from(address.device).unwrap_or(usize::MAX))?;
        Ok(NodeInstance { node, incarnation: address.incarnation })
    }

    /// The part of the store for a receive.
    pub fn store_of(&self, receiver: NodeInstance, serial: u64) -> ScopedStore {
        ReceiverKeys::of(&self.device.runtime.node.store, receiver).receive(serial)
    }

    /// From now on, waits also end when the other end fails or dies.
    pub fn watch_peer(&mut self, peer: NodeInstance, store: ScopedStore) {
        (self.store, self.watch) = (Some(store), Watch::new(peer, &self.device.runtime.options.cluster));
    }

    /// Marks the transfer as begun. From now on `collective_timeout` bounds it, so the client's shutdown
    /// can wait for it.
    pub fn begin(&mut self) {
        let runtime = &self.device.runtime;
        self.busy = Some(runtime.node.busy());
        self.stalls_at = runtime.host.now().saturating_add(runtime.options.cluster.collective_timeout);
    }

    /// The earlier of the caller's deadline and that of `collective_timeout`, with the timeout to name in
    /// the error.
    fn deadline(&self) -> (Duration, Duration) {
        let timeout = self.device.runtime.options.cluster.collective_timeout;
        let stalled = (self.stalls_at.saturating_add(self.waits.total()), timeout);
        self.deadline.map_or(stalled, |asked| asked.min(stalled))
    }

    /// Calls `ask` until it returns a value. Fails if the transfer is cancelled or times out meanwhile, or
    /// if the other end fails.
    pub async fn until<T>(
        &mut self,
        pace: Pace,
        mut ask: impl FnMut(&mut Self) -> Result<Option<T>> + Send,
    ) -> Result<T> {
        let runtime = self.device.runtime.clone();
        let start = runtime.host.now();
        loop {
            let answer = self.check().and_then(|()| ask(self));
            if answer.is_err() && self.moving.is_none() {
                self.close();
            }
            if let Some(answer) = answer? {
                return Ok(answer);
            }
            let next = if pace == Pace::Polled { runtime.node.store.next_poll(start) } else { Duration::MAX };
            self.task.sleep(next.min(self.next_poll).min(self.deadline().0)).await;
        }
    }

    /// Polls a future once, and returns its result if it is ready. Otherwise it will wake this task.
    pub fn peek<T>(&self, future: Pin<&mut impl Future<Output = Result<T>>>) -> Result<Option<T>> {
        match future.poll(&mut Context::from_waker(&self.control.waker)) {
            Poll::Ready(result) => result.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    fn check(&mut self) -> Result<()> {
        let (runtime, what) = (&self.device.runtime, self.origin.0);
        let (now, node) = (runtime.host.now(), runtime.node.instance.node);
        self.control.state.lock().cancelled.clone().map_or(Ok(()), Err)?;
        if now >= self.deadline().0 {
            self.waits.read_peer();
        }
        let (deadline, timeout) = self.deadline();
        if now >= deadline {
            let message = format!("the {what} on node {node} did not end within {timeout:?}");
            return Err(Error::new(ErrorKind::DeadlineExceeded, message));
        } else if self.busy.is_none() && runtime.is_orphaned() {
            return Err(Error::new(
                ErrorKind::Cancelled,
                format!("the client on node {node} ended before its {what} began"),
            ));
        }
        if now >= self.next_poll {
            let interval = runtime.options.cluster.heartbeat_interval;
            self.next_poll = now.saturating_add(if self.busy.is_some() {
                runtime.node.store.poll_interval
            } else {
                interval
            });
            if let (Some(winner), Some(token)) = (self.verdict()?, self.token) {
                check_token(&winner, token)?;
            }
            self.watch.as_mut().map_or(Ok(()), |watch| watch.check(&runtime.node.store))?;
        }
        Ok(())
    }

    /// The token of the send that succeeded, or the transfer's error, if either end has decided.
    pub fn verdict(&self) -> Result<Option<Vec<u8>>> {
        let Some(store) = &self.store else { return Ok(None) };
        ignore_outage(store.get::<Verdict>(VERDICT))?.map(Verdict::result).transpose()
    }

    /// Writes the transfer's verdict unless the other end has, and returns the verdict that is in the store
    /// afterwards. `None` if the store is unreachable.
    pub fn conclude(store: &ScopedStore, result: Result<Vec<u8>>) -> Result<Option<Result<Vec<u8>>>> {
        ignore_outage(store.insert(VERDICT, &Verdict::of(result)).map(|verdict| Some(verdict.result())))
    }

    /// Takes the route's idle link if it is `wanted`, and otherwise closes it.
    pub fn reuse_link(&mut self, route: Route, wanted: impl FnOnce(&Link) -> bool) {
        let idle = self.transfers().links.lock().idle.remove(&route);
        match idle {
            Some(link) if wanted(&link) => self.link = Some((route, link)),
            // SAFETY: it was idle.
            stale => stale.into_iter().for_each(|link| unsafe { link.close(&*self.device.state().backend) }),
        }
    }

    pub fn new_link(&mut self, route: Route, invitation: Vec<u8>, incarnation: u64) -> Result<()> {
        let communicator = self.device.transport()?.create(route.1, 2)?;
        self.connecting = Some(Connecting::start(&self.device, communicator, invitation.clone()));
        self.link = Some((route, Link { communicator, invitation, incarnation }));
        Ok(())
    }

    /// Sends or receives `memory` over the link, if there is one.
    ///
    /// # Safety
    /// This task may read the memory, or write it if it is the receiver, until `finish` has returned.
    pub async unsafe fn move_data(&mut self, memory: Region, is_new_link: bool) -> Result<()> {
        debug_assert!(self.busy.is_some(), "the client's shutdown must wait for data that is moving");
        debug_assert!(self.moving.is_none(), "a transfer moves its data once");
        let (&Some(((_, rank, peer), Link { communicator, .. })), Some(store)) =
            (&self.link, self.store.clone())
        else {
            self.close();
            return Ok(());
        };
        let regions = if rank == SENDER { [memory, Region::default()] } else { [Region::default(), memory] };
        let is_ready =
            move |this: &mut Self| Ok(this.device.transport()?.is_ready(communicator)?.then_some(()));
        if is_new_link {
            self.until(Pace::Polled, |this| this.connecting.as_ref().map_or(Ok(Some(())), Connecting::poll))
                .await?;
            self.until(Pace::Polled, is_ready).await?;
            self.device.transport()?.prepare(
                communicator,
                &Link::collective(),
                regions.map(|region| region.len),
            )?;
            self.until(Pace::Polled, is_ready).await?;
        }
        let queue = self
            .until(Pace::Polled, |this| {
                GroupQueueHandle::new(&this.device, "transfers", this.control.waker.clone())
            })
            .await?;
        self.take_turn(&store, peer).await?;
        let operand =
            |argument: u32, access| Operand { region: regions[argument as usize], access, argument };
        let command = Box::new(Command {
            action: Action::Collective { communicator, collective: Link::collective() },
            operands: [operand(0, Access::Read), operand(1, Access::Write)].into(),
        });
        let work = (queue.index, Job::Command { command, label: self.origin.0 });
        let op = self.device.submit(|core| core.untracked_op(work, false, None, &[], self.origin))?;
        let mut moved = Event::from(OpRef::adopt(&self.device, op));
        self.moving = Some((queue, moved.clone()));
        self.until(Pace::Woken, |this| is_ready(this).and_then(|_| this.peek(Pin::new(&mut moved)))).await?;
        self.close();
        Ok(())
    }

    /// Lets the device's other collectives go on.
    fn close(&self) {
        _ = self.device.with(|core| core.close_transfer(self.transfer));
        self.device.runtime.expect_progress();
    }

    /// Tells the other end of any failure, and releases the memory and the link. Returns the transfer's
    /// outcome, which is the other end's verdict if that was written first.
    pub async fn finish(&mut self, result: Result<Vec<u8>>) -> Result<Vec<u8>> {
        let backend = self.device.state().backend.clone();
        self.connecting = None;
        let Err(error) = result else {
            let replaced = self
                .link
                .take()
                .and_then(|(route, link)| self.transfers().links.lock().idle.insert(route, link));
            // SAFETY: it was idle.
            replaced.into_iter().for_each(|link| unsafe { link.close(&*backend) });
            return result;
        };
        let stored =
            self.store.as_ref().and_then(|store| Self::conclude(store, Err(error.clone())).ok().flatten());
        if let (Some((_, link)), Some(transport)) = (&self.link, backend.transport()) {
            if let Some((queue, _)) = &self.moving {
                _ = self.device.submit(|core| core.fail_group_queue(queue.index, &error));
            }
            transport.abort(link.communicator);
        }
        if let Some((_queue, moved)) = self.moving.take() {
            _ = moved.await;
        }
        self.close();
        // SAFETY: its only command has ended.
        self.link.take().into_iter().for_each(|(_, link)| unsafe { link.close(&*backend) });
        // If the verdict is our own error, return the original, since the stored copy has lost its causes.
        stored.filter(|stored| stored.as_ref().err() != Some(&error)).unwrap_or(Err(error))
    }
}

impl Drop for TransferTask {
    fn drop(&mut self) {
        // A task that could not be started has not closed it.
        _ = self.device.with(|core| core.close_transfer(self.transfer));
    }
}
