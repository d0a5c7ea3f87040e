//! The sending end of a transfer.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::no_offer::Announcement;
use super::task::{Pace, TransferTask};
use crate::backend::Region;
use crate::error::{Caller, at_caller, ensure};
use crate::event::Hold;
use crate::node::heartbeat::NodeInstance;
use crate::node::link::SENDER;
use crate::node::record::{Verdict, unique_token};
use crate::node::scoped_store::ignore_outage;
use crate::node::sweep::ReceiverKeys;
use crate::node::transfers::{Control, Descriptor, Offer};
use crate::sealed::Sealed;
use crate::state::{Holder, Label, Mode};
use crate::transfer::HostAccess;
use crate::{Buffer, Client, Device, Error, ErrorKind, Event, MemoryKind, Result, Shape};

const LABEL: &str = "send";

/// The key that says that the sender's part has succeeded.
pub(super) const SENT: &str = "sent";

/// The sending of one buffer, from [`Client::send`]. Dropping it before [`to`](Self::to) cancels it.
#[must_use = "nothing is sent until `to` is given a descriptor"]
pub struct Outgoing {
    device: Device,
    control: Arc<Control>,
    done: Event,
}

impl Outgoing {
    /// Says where the buffer goes. A descriptor that is refused fails the send too.
    #[track_caller]
    pub fn to(&self, descriptor: &[u8]) -> Result<()> {
        at_caller(|at| {
            self.device.check_callable()?;
            let descriptor = self.read(descriptor).map_err(|error| error.at(at));
            self.control.update(|state| {
                ensure!(
                    !std::mem::replace(&mut state.is_addressed, true),
                    "the send has a descriptor already"
                );
                state.descriptor.insert(descriptor).clone().map(drop)
            })
        })
    }

    /// Resolves when the receiver has the data, or the transfer has failed.
    pub fn done(&self) -> &Event {
        &self.done
    }

    /// Whether the receiver was offered the data. This is final once the send is done.
    pub fn began(&self) -> bool {
        self.device.runtime.process.is_current() && self.control.state.lock().has_begun
    }

    /// Fails the transfer with `Cancelled`, unless it has ended. The receiver hears of it as soon
    /// as there is a descriptor.
    pub fn cancel(&self) {
        if self.device.runtime.process.is_current() {
            let error = Error::new(ErrorKind::Cancelled, "the sender cancelled the transfer");
            self.control.update(|state| state.cancelled = Some(error));
        }
    }

    fn read(&self, bytes: &[u8]) -> Result<Descriptor> {
        let (descriptor, runtime) = (Descriptor::unseal(bytes)?, &self.device.runtime);
        let (job, id) =
            (&runtime.options.cluster.job, usize::try_from(descriptor.receiver.device).unwrap_or(usize::MAX));
        ensure!(
            descriptor.job == *job,
            "the descriptor is from the job {:?}, and this is {job:?}",
            descriptor.job
        );
        ensure!(
            descriptor.client == runtime.node.transfers.client_token,
            "the descriptor is from another client, and the two are not nodes of one job"
        );
        let is_real = runtime.topology().node_of(id)? == runtime.node.instance.node
            || runtime.options.cluster.has_peers();
        ensure!(is_real, "the other nodes of a mock topology do not exist");
        ensure!(id != self.device.id(), "a device cannot send to itself: use `copy_to`");
        Ok(descriptor)
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if self.device.runtime.process.is_current() && !self.control.state.lock().is_addressed {
            self.control.state.lock().is_dropped = true;
            self.cancel();
        }
    }
}

impl fmt::Debug for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outgoing").field(&self.done).finish()
    }
}

impl Client {
    /// Starts to send buffers of device memory, each to a [receive](Device::receive) of the same size.
    ///
    /// It counts as a read from now on, though the descriptors may come later. Each transfer has its
    /// own outcome. One that has not ended after `timeout` fails at both ends with `DeadlineExceeded`.
    #[track_caller]
    pub fn send(&self, buffers: &[&Buffer], timeout: Option<Duration>) -> Result<Vec<Outgoing>> {
        at_caller(|at| {
            let read = |(index, buffer): (usize, &&Buffer)| {
                ensure!(buffer.client() == *self, "buffer {index} belongs to another client");
                ensure!(
                    buffer.kind == MemoryKind::Device,
                    "buffer {index} is in {} memory, not device memory",
                    buffer.kind
                );
                buffer.device().transport()?;
                HostAccess::begin(&buffer.handle, Mode::Read, Holder::Outside, (LABEL, at))
                    .map_err(|error| error.context(format_args!("buffer {index}")))
            };
            let accesses = buffers.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
            buffers.iter().zip(accesses).map(|(buffer, access)| start(buffer, access, timeout, at)).collect()
        })
    }
}

fn start(buffer: &Buffer, mut access: HostAccess, timeout: Option<Duration>, at: Caller) -> Result<Outgoing> {
    let (device, shape) = (buffer.device(), buffer.shape.clone());
    let (hold, done) = Hold::detached(device, Holder::Outside, Label::Fixed(LABEL), at)?;
    let task = TransferTask::new(device, timeout, (LABEL, at));
    let outgoing = Outgoing { device: device.clone(), control: task.control.clone(), done };
    task.spawn(|mut task| async move {
        let descriptor =
            task.until(Pace::Woken, |this| this.control.state.lock().descriptor.clone().transpose()).await;
        let result = match &descriptor {
            Ok(descriptor) => task.send(descriptor, Ok((&mut access, &shape))).await,
            Err(error) => Err(error.clone()),
        };
        _ = access.finish(Ok(()));
        hold.release(result.map_err(|error| error.at(at)));
        if let Err(error) = descriptor
            && let Some(late) = task.late_descriptor().await
        {
            _ = task.send(&late, Err(error)).await;
        }
    })?;
    Ok(outgoing)
}

impl TransferTask {
    /// For a send that failed before it had a descriptor: waits for one, so that the receiver can be told.
    /// `None` if the handle is dropped first, or the descriptor is refused.
    async fn late_descriptor(&self) -> Option<Descriptor> {
        loop {
            {
                let state = self.control.state.lock();
                if state.is_addressed || state.is_dropped {
                    return state.descriptor.clone()?.ok();
                }
            }
            self.task.sleep(Duration::MAX).await;
        }
    }

    /// Sends the source, or tells the receiver why there is none.
    async fn send(
        &mut self,
        descriptor: &Descriptor,
        source: Result<(&mut HostAccess, &Shape)>,
    ) -> Result<()> {
        let receiver = self.instance_at(descriptor.receiver)?;
        self.watch_peer(receiver, self.store_of(receiver, descriptor.serial));
        let (serial, bytes) = (descriptor.serial, descriptor.bytes);
        let mut offer =
            Offer { serial, sender: self.address(), token: unique_token(), bytes, ..Offer::default() };
        let (route, token) = ((self.device.index, SENDER, descriptor.receiver.device), offer.token);
        self.token = Some(token);

        let sent = async { self.deliver(source?, descriptor, &mut offer).await }.await;
        let result = self.finish(sent).await;
        let next = self.transfers().links.lock().leave_queue(route, token);
        next.into_iter().for_each(Waker::wake);
        if let Err(error) = &result
            && !self.control.state.lock().has_begun
        {
            let (start, host) = (self.device.runtime.host.now(), self.device.runtime.host.clone());
            let end = start.saturating_add(self.device.runtime.options.cluster.heartbeat_timeout);
            offer.failure = Some(error.into());
            while self.post_offer(receiver, &offer) == Ok(None) && host.now() < end {
                self.task.sleep(self.device.runtime.node.store.next_poll(start)).await;
            }
        }
        check_token(&result?, token)
    }

    async fn deliver(
        &mut self,
        (access, shape): (&mut HostAccess, &Shape),
        to: &Descriptor,
        offer: &mut Offer,
    ) -> Result<Vec<u8>> {
        let (len, token, receiver) = (shape.byte_size(), offer.token, self.instance_at(to.receiver)?);
        ensure!(
            len as u64 == to.bytes,
            "{shape}, of {len} bytes, cannot be sent to {}, of {} bytes",
            to.shape,
            to.bytes
        );
        let (mut started, mut announcement) = (pin!(access.started()), Announcement::new(self));
        let has_started =
            |this: &mut Self| announcement.write_if_due(this).and_then(|()| this.peek(started.as_mut()));
        let address = self.until(Pace::Woken, has_started).await?[0];
        let route = (self.device.index, SENDER, to.receiver.device);
        self.until(Pace::Woken, |this| {
            announcement.write_if_due(this)?;
            Ok(this.transfers().links.lock().join_queue(route, token, &this.control.waker).then_some(()))
        })
        .await?;
        self.verdict()?.map_or(Ok(()), |winner| check_token(&winner, token))?;
        self.begin();

        if len > 0 {
            self.reuse_link(route, |link| link.incarnation == receiver.incarnation);
            if self.link.is_none() {
                offer.is_new_link = true;
                self.new_link(route, self.device.transport()?.invite()?, receiver.incarnation)?;
            }
            offer.invitation = self.link.iter().flat_map(|(_, link)| link.invitation.clone()).collect();
        }
        self.until(Pace::Polled, |this| this.post_offer(receiver, offer)).await?;
        self.control.state.lock().has_begun = true;
        // SAFETY: the access holds the buffer, which has `len` bytes, until `finish` has returned.
        unsafe { self.move_data(Region { address, len }, offer.is_new_link) }.await?;
        let store = self.store_of(receiver, to.serial);
        self.until(Pace::Polled, |_| ignore_outage(store.insert(SENT, &Verdict::default()).map(Some)))
            .await?;
        self.until(Pace::Polled, |this| this.verdict()).await
    }

    /// Appends an offer to a process's inbox. `None` if the store is unreachable.
    fn post_offer(&self, to: NodeInstance, offer: &Offer) -> Result<Option<()>> {
        let (keys, mailbox) =
            (ReceiverKeys::of(&self.device.runtime.node.store, to), &self.transfers().mailbox);
        let post = || loop {
            let entry = mailbox.lock().written.get(&to).copied().unwrap_or(0);
            let (page, key) = keys.entry(entry);
            if page.insert(&key, offer)? != *offer {
                mailbox.lock().written.insert(to, entry + 1);
                continue;
            }
            let swept = keys.swept()?;
            mailbox.lock().written.insert(to, swept.first_entry().max(entry + 1));
            if entry < swept.first_entry() {
                // The receiver may have read it before the sweep. It ignores a second copy.
                _ = page.remove_all();
                continue;
            }
            ensure!(
                !swept.has_receive(offer.serial),
                "the descriptor is too old: its receive has been used by another send, or has failed"
            );
            return Ok(Some(()));
        };
        ignore_outage(post())
    }
}

pub(super) fn check_token(winner: &[u8], token: u64) -> Result<()> {
    ensure!(winner == token.to_le_bytes(), "the descriptor has been used by another send");
    Ok(())
}
