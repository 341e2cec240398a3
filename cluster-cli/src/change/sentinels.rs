//! `sentinel add`, `remove` and `replace`.

use anyhow::Result;
use picket_protocol::control::Request;
use picket_protocol::topology::Address;

use super::Consent;
use crate::admin::Admin;
use crate::output::listed;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Admit a sentinel that was started empty, with the others and itself as its --peers
    Add {
        #[arg(value_name = "H:P")]
        address: Address,
        #[command(flatten)]
        consent: Consent,
    },
    /// Take a sentinel's vote away; stop it afterwards
    Remove {
        #[arg(value_name = "H:P")]
        address: Address,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove one sentinel, which may be dead, and admit another, in one step
    Replace {
        #[arg(value_name = "OLD")]
        old: Address,
        #[arg(value_name = "NEW")]
        new: Address,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let count = admin.status().await?.topology.sentinels.len();
        let (consent, step, count, request) = match self {
            Self::Add { address, consent } => {
                (consent, format!("Add the sentinel {address}"), count + 1, Request::AddSentinel { address })
            }
            Self::Remove { address, consent } => {
                let step = format!("Remove the sentinel {address}");
                (consent, step, count.saturating_sub(1), Request::RemoveSentinel { address })
            }
            Self::Replace { old, new, consent } => {
                let step = format!("Replace the sentinel {old} with {new}");
                (consent, step, count, Request::ReplaceSentinel { old, new })
            }
        };
        let plan = format!("{step}. A failover will then need {} of {count} to be up.", count / 2 + 1);
        if consent.submit(admin, request, plan).await?.is_some() {
            let sentinels = admin.until_spread().await?.topology.sentinels;
            say!("The sentinels are {}.", listed(sentinels.iter().map(|sentinel| &sentinel.address)));
        }
        Ok(())
    }
}
