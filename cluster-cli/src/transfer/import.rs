//! `import` and `restore`: every file is read to its end and checked before the first key is sent.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use indicatif::MultiProgress;
use picket_protocol::link::Secret;
use picket_protocol::topology::Address;
use picket_rdb::write::Dialect;
use picket_rdb::{Key, Reader, Record};

use super::download::Download;
use super::manifest::Manifest;
use super::progress_bar;
use super::sender::{Sender, Tally};
use super::target::Target;
use crate::admin::Admin;
use crate::change::Consent;
use crate::output::units;

const BUFFER_SIZE: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Import {
    /// RDB files, or servers as HOST:PORT. For a Redis Cluster, name each of its primaries
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,
    /// The user to log in as at those servers
    #[arg(long, value_name = "NAME", requires = "source_password")]
    source_user: Option<String>,
    /// The password for those servers
    #[arg(long, value_name = "PASSWORD", env = "PICKET_SOURCE_PASSWORD", hide_env_values = true)]
    source_password: Option<String>,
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
}

impl Input {
    fn open(path: &Path, listed_keys: Option<u64>) -> Result<Self> {
        let name = path.display().to_string();
        Ok(Self { file: File::open(path).with_context(|| format!("cannot read {name}"))?, name, listed_keys })
    }

    fn records(&self, doing: &str) -> Result<Reader<impl BufRead>> {
        (&self.file).rewind()?;
        let bar = progress_bar(format!("{doing} {}", self.name), Some(self.file.metadata()?.len()));
        Ok(Reader::new(BufReader::with_capacity(BUFFER_SIZE, bar.wrap_read(&self.file)))?)
    }
}

impl Import {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        self.options.target.primaries(admin).await?;
        let open = |source: &String| match source.parse() {
            Ok(address) if !Path::new(source).exists() => self.download(address, admin),
            _ => Input::open(Path::new(source), None),
        };
        let inputs = self.sources.iter().map(open).collect::<Result<Vec<_>>>()?;
        self.options.load(admin, &inputs).await
    }

    /// By way of a temporary file, so that the server need not wait for the cluster.
    fn download(&self, address: Address, admin: &Admin) -> Result<Input> {
        let (name, file) = (address.to_string(), tempfile::tempfile().context("cannot create a temporary file")?);
        let (user, password) = (self.source_user.clone(), self.source_password.as_deref().and_then(Secret::new));
        let download = Download { address, user, password, patience: admin.access.patience, dialect: Dialect::Redis };
        download.run(&file, &MultiProgress::new(), |_| true).with_context(|| format!("cannot read from {name}"))?;
        Ok(Input { name, file, listed_keys: None })
    }
}

impl Restore {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let shards = Manifest::read(&self.folder)?.shards;
        let inputs = shards.iter().map(|shard| Input::open(&self.folder.join(&shard.file), Some(shard.keys)));
        self.options.load(admin, &inputs.collect::<Result<Vec<_>>>()?).await
    }
}

impl Options {
    async fn load(&self, admin: &mut Admin, inputs: &[Input]) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let (mut keys, mut libraries) = (0, BTreeSet::new());
        for input in inputs {
            let checked = self.check(input, now, &mut libraries);
            keys += checked.with_context(|| format!("nothing was changed: cannot load {}", input.name))?;
        }
        let mut sender = Sender::new(admin, &self.target, self.replace).await?;
        let overwriting = if self.replace { ", overwriting those that exist" } else { "" };
        let plan = format!("Load {}{overwriting}.", units::counted(keys, "key"));
        if !self.consent.only_if(self.replace).approves(plan)? {
            return Ok(());
        }
        for code in &libraries {
            sender.library(code).await?;
        }
        for input in inputs {
            let mut records = input.records("loading")?;
            while let Some(record) = records.next_record()? {
                if let Record::Key(key) = record
                    && let Some(key) = self.choose(key, now)
                {
                    sender.key(key).await?;
                }
            }
        }
        let Tally { written, kept } = sender.finish().await?;
        say!("Loaded {}.", units::counted(written, "key"));
        ensure!(kept == 0, "left {} alone that existed already; --replace overwrites them", units::count(kept));
        Ok(())
    }

    /// Returns how many keys are to be loaded.
    fn check(&self, input: &Input, now: u64, libraries: &mut BTreeSet<Vec<u8>>) -> Result<u64> {
        let (mut records, mut all, mut chosen) = (input.records("checking")?, 0, 0);
        while let Some(record) = records.next_record()? {
            match record {
                Record::Key(key) => {
                    all += 1;
                    let Some(Key { db, name, .. }) = self.choose(key, now) else { continue };
                    ensure!(
                        db == 0 || !self.target.is_cluster(),
                        "the key \"{}\" is in database {db}, and a cluster has only one; choose it with --database",
                        name.escape_ascii()
                    );
                    chosen += 1;
                }
                Record::FunctionLibrary(code) => drop(libraries.insert(code)),
                Record::Skipped(what) => say!("Leaving out {what}."),
                Record::Aux { .. } => {}
            }
        }
        ensure!(input.listed_keys.is_none_or(|listed| listed == all), "it is not the file that the manifest lists");
        Ok(chosen)
    }

    fn choose<'a>(&self, key: Key<'a>, now: u64) -> Option<Key<'a>> {
        let is_live = key.deadline.is_none_or(|deadline| deadline > now);
        match self.database {
            Some(database) => (is_live && key.db == database).then_some(Key { db: 0, ..key }),
            None => is_live.then_some(key),
        }
    }
}
