//! From a node that knows only who it is to one that has its data, its first role and its background work.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::{Node, maintenance, watchdog};
use crate::cluster::broadcast;
use crate::log::folder::LogError;
use crate::persistence::import::{self, ImportError};
use crate::persistence::{fsync, recovery};
use crate::system::durable;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Node {
    /// Blocks until the data is loaded. `accept` lets connections in before that, which are answered with `LOADING`.
    pub fn start(self: &Arc<Self>, accept: impl FnOnce()) -> Result<(), LoadError> {
        let shard = &self.shard;
        let runtimes = &shard.runtimes;
        let settings = shard.config.get();
        durable::remove_drafts(&settings.dir);
        durable::remove_drafts(shard.store.folder.path());

        runtimes.control.spawn(watchdog::run(self.clone()));
        self.cluster.prepare();
        // A load that fails must not end it: clients are served until the process is gone.
        let loading = ManuallyDrop::new(shard.conditions.begin_loading());
        accept();
        runtimes.workers.spawn(maintenance::run(self.clone()));
        if settings.cluster_enabled {
            runtimes.workers.spawn(broadcast::run(shard.clone()));
        }
        self.load()?;
        runtimes.control.block_on(self.replication.start());
        drop(ManuallyDrop::into_inner(loading));

        fsync::start(shard.clone())?;
        self.rewriter.start()?;
        self.cluster.start();
        runtimes.workers.spawn(self.saves.clone().follow_rules());
        Ok(())
    }

    /// With `appendonly`, the log holds the data afterwards.
    fn load(&self) -> Result<(), LoadError> {
        let shard = &self.shard;
        if shard.membership.is_watched() {
            shard.log.share();
        }
        let mut files = shard.store.files();
        let keeps_log = shard.config.get().appendonly;
        let is_from_log = import::prefers_log(shard) && recovery::load(&self.rewriter, &mut files, keeps_log)?;
        if is_from_log {
            import::pass_over_dump(shard);
        } else {
            import::load_files(shard)?;
            import::pass_over_log(shard, &mut files);
        }
        if let Err(error) = files.tidy() {
            tracing::warn!("cannot clear away the files that the log's manifest does not name: {error}");
        }
        if !keeps_log {
            shard.store.abandon();
            shard.with_lock(|_, locked| shard.log.stop_recording(locked));
        } else if !is_from_log {
            self.rewriter.rewrite(&mut files).unwrap_or_else(|error| shard.log.writer.fail(&error));
        }
        self.provenance.recall(is_from_log);
        Ok(())
    }
}
