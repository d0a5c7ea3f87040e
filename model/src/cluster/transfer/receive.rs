//! The receiving end of a transfer.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::no_offer::SenderWatch;
use super::send::SENT;
use super::task::{Pace, TransferTask};
use crate::backend::Region;
use crate::error::{Caller, at_caller, ensure};
use crate::node::link::RECEIVER;
use crate::node::record::Verdict;
use crate::node::scoped_store::ignore_outage;
use crate::node::sweep::ReceiverKeys;
use crate::node::transfers::{Control, Descriptor, Offer};
use crate::runtime::Task;
use crate::sealed::Sealed;
use crate::state::{Holder, Mode};
use crate::transfer::HostAccess;
use crate::{Buffer, Device, Error, ErrorKind, Result, Shape};

const LABEL: &str = "receive";

/// A buffer that another device will fill, from [`Device::receive`]. Dropping this cancels nothing.
#[non_exhaustive]
pub struct Incoming {
    /// It can be used at once. It is poisoned if the transfer fails.
    pub buffer: Buffer,
    /// For [`Outgoing::to`](super::Outgoing::to). Bring it to the sender by any means.
    pub descriptor: Vec<u8>,
    control: Arc<Control>,
}

impl Incoming {
    /// Fails the transfer at both ends with `Cancelled`, unless it has ended.
    pub fn cancel(&self) {
        if self.buffer.device().runtime.process.is_current() {
            let error = Error::new(ErrorKind::Cancelled, "the receiver cancelled the transfer");
            self.control.update(|state| state.cancelled = Some(error));
        }
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Incoming").field(&self.buffer).finish()
    }
}

impl Device {
    /// Gives a pending buffer for each shape, for a device of any node to [send](crate::Client::send)
    /// to. One that has not arrived after `timeout` fails at both ends with `DeadlineExceeded`.
    ///
    /// With no timeout it waits for as long as its sender lives. Any node may be that sender until a
    /// send has the descriptor, so once a node has gone, a send must get it within
    /// [`collective_timeout`](crate::cluster::ClusterOptions::collective_timeout).
    #[track_caller]
    pub fn receive(&self, shapes: &[Shape], timeout: Option<Duration>) -> Result<Vec<Incoming>> {
        at_caller(|at| {
            ensure!(!shapes.is_empty(), "a receive needs at least one shape");
            self.transport()?;
            let buffers = shapes.iter().map(|shape| self.memory().allocate_buffer(shape, None, None, at));
            let buffers = buffers.collect::<Result<Vec<_>>>()?;
            buffers.into_iter().map(|buffer| self.await_sender(buffer, timeout, at)).collect()
        })
    }

    fn await_sender(&self, buffer: Buffer, timeout: Option<Duration>, at: Caller) -> Result<Incoming> {
        let mut access = HostAccess::begin(&buffer.handle, Mode::Define, Holder::Outside, (LABEL, at))?;
        let task = TransferTask::new(self, timeout, (LABEL, at));
        let (control, len) = (task.control.clone(), buffer.byte_size());
        let serial = task.transfers().mailbox.lock().pages.new_serial();
        let (job, shape) = (self.runtime.options.cluster.job.clone(), buffer.shape.to_string());
        let (receiver, client) = (task.address(), task.transfers().client_token);
        let descriptor = Descriptor { job, receiver, serial, shape, bytes: len as u64, client }.seal();
        task.transfers().mailbox.lock().awaited.insert(serial, control.clone());
        let watch = SenderWatch::new(&task).filter(|_| timeout.is_none());
        task.spawn(|mut task| async move {
            let received = task.receive(serial, &mut access, len, watch).await;
            task.transfers().mailbox.lock().awaited.remove(&serial);
            task.store = Some(task.store_of(task.device.runtime.node.instance, serial));
            let result = task.finish(received).await;
            _ = access.finish(result.map(drop).map_err(|error| error.at(at)));
            task.transfers().mailbox.lock().reader.clone().into_iter().for_each(Waker::wake);
            task.sweep_after(serial);
        })?;
        self.start_reading_inbox()?;
        Ok(Incoming { buffer, descriptor, control })
    }

    /// One task looks for the offers of all receives, for as long as any awaits one.
    fn start_reading_inbox(&self) -> Result<()> {
        let (runtime, transfers) = (self.runtime.clone(), &self.runtime.node.transfers);
        let task = Task::for_transfer(&runtime);
        let reader = {
            let mut mailbox = transfers.mailbox.lock();
            let running = mailbox.reader.clone();
            mailbox.reader.get_or_insert_with(|| task.clone().into());
            running
        };
        if let Some(reader) = reader {
            reader.wake();
            return Ok(());
        }
        let own = task.clone();
        let read = async move {
            let (node, mut news) = (&runtime.node, (0, 0, Duration::ZERO));
            loop {
                let entry = {
                    let mut mailbox = node.transfers.mailbox.lock();
                    if mailbox.awaited.is_empty() {
                        mailbox.reader = None;
                        return;
                    } else if (mailbox.read, mailbox.pages.serials) != (news.0, news.1) {
                        news = (mailbox.read, mailbox.pages.serials, runtime.host.now());
                    }
                    mailbox.read
                };
                let (page, key) = ReceiverKeys::of(&node.store, node.instance).entry(entry);
                let Some(offer) = ignore_outage(page.get::<Offer>(&key)).transpose() else {
                    own.sleep(node.store.next_poll(news.2)).await;
                    continue;
                };
                node.transfers.mailbox.lock().read += 1;
                match offer {
                    Ok(offer) => {
                        let control = node.transfers.mailbox.lock().awaited.remove(&offer.serial);
                        control.inspect(|control| control.update(|state| state.offer = Some(offer)));
                    }
                    // The entry cannot be read, and could be for any waiting receive, so fail them all.
                    Err(error) => {
                        let awaited = std::mem::take(&mut node.transfers.mailbox.lock().awaited);
                        awaited.values().for_each(|control| {
                            control.update(|state| state.cancelled = Some(error.clone()))
                        });
                    }
                }
            }
        };
        task.start(&self.runtime, read).inspect_err(|_| transfers.mailbox.lock().reader = None)
    }
}

impl TransferTask {
    /// Notes that a receive has ended, and removes the keys of old ones.
    fn sweep_after(&self, serial: u64) {
        let runtime = &self.device.runtime;
        self.transfers().mailbox.lock().pages.end_receive(serial, runtime.host.now());
        // By then a sender has read the verdict, or has given up or been taken for dead.
        let options = &runtime.options.cluster;
        runtime.node.sweep(options.collective_timeout.max(options.heartbeat_timeout));
    }

    async fn receive(
        &mut self,
        serial: u64,
        access: &mut HostAccess,
        len: usize,
        mut watch: Option<SenderWatch>,
    ) -> Result<Vec<u8>> {
        let take_offer = |this: &mut Self| {
            let offer = this.control.state.lock().offer.take();
            match (offer, &mut watch) {
                (None, Some(watch)) => watch.check(this, serial).map(|()| None),
                (offer, _) => Ok(offer),
            }
        };
        let offer = self.until(Pace::Woken, take_offer).await?;
        if let Some(failure) = offer.failure {
            return Err(failure.into());
        }
        ensure!(offer.bytes == len as u64, "{} bytes were sent to a receive of {len}", offer.bytes);
        let store = self.store_of(self.device.runtime.node.instance, serial);
        self.watch_peer(self.instance_at(offer.sender)?, store.clone());
        self.begin();
        let address = access.started().await?[0];
        if len > 0 {
            let route = (self.device.index, RECEIVER, offer.sender.device);
            self.reuse_link(route, |link| !offer.is_new_link && link.invitation == offer.invitation);
            if offer.is_new_link {
                self.new_link(route, offer.invitation, offer.sender.incarnation)?;
            } else if self.link.is_none() {
                return Err(Error::new(ErrorKind::Unavailable, "the connection to the sender was lost"));
            }
        }
        // SAFETY: the access holds the buffer, which has `len` bytes, until `finish` has returned.
        unsafe { self.move_data(Region { address, len }, offer.is_new_link) }.await?;
        // A sender that was aborted may have delivered wrong values, so wait until it reports success.
        self.until(Pace::Polled, |_| ignore_outage(store.get::<Verdict>(SENT))).await?;
        self.until(Pace::Polled, |_| Self::conclude(&store, Ok(offer.token.to_le_bytes().into()))).await?
    }
}
