//! Raft's state machine: applies committed commands in memory, and publishes the result to the rest of the sentinel.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::alias::SnapshotMetaOf;
use openraft::storage::{EntryResponder, RaftStateMachine};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::disk::{Change, Disk};
use super::image::{Image, Snapshot};
use crate::raft_types::{LogId, Membership, Types};

#[derive(Clone)]
pub struct Machine {
    current: watch::Sender<Arc<Image>>,
    saved: Arc<Mutex<Option<Arc<Image>>>>,
    disk: Arc<Disk>,
}

impl Machine {
    pub(super) fn new(saved: Option<Arc<Image>>, disk: Arc<Disk>) -> Self {
        let current = watch::Sender::new(saved.clone().unwrap_or_default());
        Self { current, saved: Arc::new(Mutex::new(saved)), disk }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Image>> {
        self.current.subscribe()
    }

    async fn save(&self, image: Arc<Image>) -> io::Result<()> {
        // One being built can be overtaken by a newer one from the leader.
        let durable = {
            let mut saved = self.saved.lock();
            let newest = saved.take().filter(|saved| saved.applied > image.applied).unwrap_or(image);
            self.disk.write(Change::Image(Arc::clone(saved.insert(newest))))
        };
        durable.await
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let image = Arc::clone(&self.current.borrow());
        self.save(Arc::clone(&image)).await?;
        Ok(image.into_snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let image = self.current.borrow();
        Ok((image.applied, image.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut outcome = None;
            self.current.send_modify(|image| outcome = Arc::make_mut(image).apply(entry));
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, image: Arc<Image>) -> io::Result<()> {
        self.save(Arc::clone(&image)).await?;
        self.current.send_replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.saved.lock().clone().map(Image::into_snapshot))
    }
}
