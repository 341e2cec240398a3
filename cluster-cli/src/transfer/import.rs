//! `import` and `restore`: every file is read to its end and checked before the first key is sent.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use picket_protocol::slot::CLUSTER_DATABASES;
use picket_protocol::topology::Address;
use picket_rdb::{Key, Reader, Record};

use super::library::Libraries;
use super::live_source::{self, LiveSource, ServerOptions};
use super::manifest::Manifest;
use super::policy::{Existing, Policy};
use super::progress_bar;
use super::sender::{Sender, Tally};
use super::target::Target;
use crate::admin::Admin;
use crate::change::Consent;
use crate::output::{escaped, listed, printable, units};

const BUFFER_SIZE: usize = 256 << 10;
/// What may follow a snapshot that was saved as it came from a server. Commands after one are longer.
const END_MARK_LENGTH: u64 = 40;

#[derive(clap::Args)]
pub struct Import {
    /// RDB files, or servers as HOST:PORT. For a Redis Cluster, name each of its primaries
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,
    #[command(flatten)]
    servers: ServerOptions,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A folder that `backup` made
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// Overwrite keys and function libraries that exist; they are otherwise left alone
    #[arg(long)]
    replace: bool,
    /// Go on when a node evicts keys to make room, though they may be any: old ones, or those just loaded
    #[arg(long)]
    allow_eviction: bool,
    /// Take only this database, and put it in database 0
    #[arg(long, value_name = "NUMBER")]
    database: Option<u64>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    consent: Consent,
}

struct Input {
    name: String,
    file: File,
    /// How many keys a manifest says that it has.
    listed_keys: Option<u64>,
    /// Whether it will do if it is only the start of an append-only file.
    may_be_partial: bool,
}

impl Input {
    fn new(name: String, file: File) -> Self {
        Self { name, file, listed_keys: None, may_be_partial: false }
    }

    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::new(path.display().to_string(), file))
    }

    fn records(&self, doing: &str) -> Result<Reader<impl BufRead>> {
        (&self.file).rewind()?;
        let bar = progress_bar(format!("{doing} {}", self.name), Some(self.file.metadata()?.len()));
        Ok(Reader::new(BufReader::with_capacity(BUFFER_SIZE, bar.wrap_read(&self.file)))?)
    }
}

impl Import {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        self.options.target.view(admin).await?;
        let access = &admin.access;
        let options = &self.servers;
        let mut servers = Vec::new();
        for address in self.sources.iter().filter_map(|source| as_server(source)) {
            servers.push(LiveSource::examine(access, options, &address).await?);
        }
        live_source::check_whole(&servers, options)?;
        let mut inputs = Vec::new();
        for source in &self.sources {
            let address = as_server(source);
            inputs.push(match servers.iter().find(|server| Some(&server.address) == address.as_ref()) {
                Some(server) => Input::new(source.clone(), server.download(access, options)?),
                None => Input { may_be_partial: options.partial, ..Input::open(Path::new(source))? },
            });
        }
        for server in &servers {
            server.check_unmoved(access, options).await?;
        }
        self.options.load(admin, &inputs).await
    }
}

fn as_server(source: &str) -> Option<Address> {
    source.parse().ok().filter(|_| !Path::new(source).exists())
}

impl Restore {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let mut inputs = Vec::new();
        for shard in Manifest::read(&self.folder)?.shards {
            inputs.push(Input { listed_keys: Some(shard.keys), ..Input::open(&self.folder.join(&shard.file))? });
            for key in &shard.left_out {
                say!("The backup was made without the key \"{}\", whose type only Picket has.", printable(key));
            }
        }
        self.options.load(admin, &inputs).await
    }
}

impl Options {
    async fn load(&self, admin: &mut Admin, inputs: &[Input]) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let mut counts = BTreeMap::new();
        let mut libraries = Libraries::default();
        for input in inputs {
            let checked = self.check(input, now, &mut counts, &mut libraries);
            checked.with_context(|| format!("nothing was changed: cannot load {}", input.name))?;
        }
        self.target.view(admin).await?;
        let overwriting = if self.replace { ", overwriting those that exist" } else { "" };
        let keys: u64 = counts.values().sum();
        let mut plan = format!("Load {}{overwriting}.", units::counted(keys, "key"));
        if self.target.is_cluster() {
            for (database, &count) in counts.range(1..) {
                let count = units::count(count);
                plan +=
                    &format!("\nDatabase {database} gets {count} of them, which clients reach only through a gateway.");
            }
        }
        let consent = if self.replace { self.consent } else { self.consent.without_asking() };
        if !consent.approves(plan)? {
            return Ok(());
        }

        let existing = if self.replace { Existing::Replace } else { Existing::Keep };
        let policy =
            Policy { existing, allows_eviction: self.allow_eviction, is_for_cluster: self.target.is_cluster() };
        let mut sender = Sender::new(admin, &self.target, policy);
        let sent = self.send(&mut sender, inputs, &libraries, now).await;
        let Tally { written, kept, first_kept, kept_libraries } = sender.tally;
        sent.with_context(|| format!("stopped after {} of {}", units::count(written), units::counted(keys, "key")))?;
        say!("Loaded {}.", units::counted(written, "key"));

        let mut left_alone: Vec<_> = kept_libraries.iter().map(|name| format!("the library '{name}'")).collect();
        if let Some(key) = first_kept {
            left_alone.push(format!("{} (\"{}\" first)", units::counted(kept, "key"), escaped(&key)));
        }
        ensure!(
            left_alone.is_empty(),
            "left alone what existed already: {}; if the sources' versions are the ones to keep, add --replace",
            listed(left_alone)
        );
        ensure!(
            libraries.ambiguous.is_empty(),
            "the sources hold more than one version of the libraries {}; only the first was loaded",
            listed(&libraries.ambiguous)
        );
        Ok(())
    }

    async fn send(&self, sender: &mut Sender<'_>, inputs: &[Input], libraries: &Libraries, now: u64) -> Result<()> {
        sender.visit_all(libraries).await?;
        for input in inputs {
            let mut records = input.records("loading")?;
            while let Some(record) = records.next_record()? {
                if let Record::Key(key) = record
                    && let Some(key) = self.choose(key, now)
                {
                    sender.key(&key).await?;
                }
            }
            // Two sources may have the same key, and only between batches is the order of writes certain.
            sender.flush().await?;
        }
        sender.visit_all(libraries).await
    }

    /// Adds to `counts` how many keys are to be loaded into each database.
    fn check(&self, input: &Input, now: u64, counts: &mut BTreeMap<u64, u64>, libraries: &mut Libraries) -> Result<()> {
        let mut records = input.records("checking")?;
        let mut all = 0;
        let mut expired = 0;
        let mut is_base = false;
        while let Some(record) = records.next_record()? {
            match record {
                Record::Key(key) => {
                    all += 1;
                    expired += u64::from(has_expired(&key, now));
                    let Some(Key { db, name, .. }) = self.choose(key, now) else { continue };
                    ensure!(
                        db < CLUSTER_DATABASES as u64 || !self.target.is_cluster(),
                        "the key \"{}\" is in database {db}, and a cluster's last is {}; choose one with --database",
                        name.escape_ascii(),
                        CLUSTER_DATABASES - 1
                    );
                    *counts.entry(db).or_default() += 1;
                }
                Record::FunctionLibrary(code) => libraries.add(code),
                Record::Skipped(what) => say!("Leaving out {what}."),
                Record::Aux { name, value } => is_base |= marks_a_base(&name, &value),
                Record::Piece(_) => unreachable!("this reader gives whole values"),
            }
        }
        ensure!(input.listed_keys.is_none_or(|listed| listed == all), "it is not the file that the manifest lists");
        let goes_on = input.file.metadata()?.len() > records.offset() + END_MARK_LENGTH;
        ensure!(
            input.may_be_partial || !(is_base || goes_on),
            "later writes follow its snapshot, as in a log or an append-only file; start picket-node on a copy of \
             the whole data folder and import from that, or add --partial to go without them"
        );
        if expired > 0 {
            say!("Leaving out {} of {}, which expired.", units::counted(expired, "key"), input.name);
        }
        Ok(())
    }

    fn choose<'a>(&self, key: Key<'a>, now: u64) -> Option<Key<'a>> {
        let is_live = !has_expired(&key, now);
        match self.database {
            Some(database) => (is_live && key.db == database).then_some(Key { db: 0, ..key }),
            None => is_live.then_some(key),
        }
    }
}

/// Whether a field says that the snapshot is only the start of Redis's append-only file, or of Picket's log.
fn marks_a_base(name: &[u8], value: &[u8]) -> bool {
    name == b"aof-base" && value == b"1" || name == b"picket-log-offset"
}

fn has_expired(key: &Key, now: u64) -> bool {
    key.deadline.is_some_and(|deadline| deadline <= now)
}
