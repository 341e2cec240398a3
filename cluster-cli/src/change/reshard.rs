//! `reshard`: moving chosen slots to one shard.

use anyhow::Result;
use picket_protocol::control::{Request, Status};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::Transfer;

use super::progress::JobOptions;
use crate::admin::Admin;
use crate::lookup::{self, ShardName};
use crate::output::{Table, units};

#[derive(clap::Args)]
pub struct Reshard {
    /// The slots to move, such as 0-4095,8000
    #[arg(long, value_name = "RANGES")]
    slots: SlotSet,
    /// The shard that takes them: its number, or a member's address
    #[arg(long, value_name = "SHARD")]
    to: ShardName,
    #[command(flatten)]
    job: JobOptions,
}

impl Reshard {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let shards = lookup::cluster_shards(&status)?;
        let target = self.to.find(&admin.access, &status).await?;
        let sources = shards.iter().filter(|shard| shard.id != target.id);
        let transfers =
            sources.map(|from| Transfer { slots: from.slots.intersection(&self.slots), from: from.id, to: target.id });
        let transfers: Vec<_> = transfers.filter(|transfer| !transfer.slots.is_empty()).collect();
        if transfers.is_empty() {
            say!("There is nothing to move: {target} has those slots already.");
            return Ok(());
        }
        let plan = describe(&status, &transfers);
        self.job.run(admin, Request::Reshard { transfers }, plan).await
    }
}

pub fn describe(status: &Status, transfers: &[Transfer]) -> String {
    let named = |id| format!("shard {id} ({})", lookup::address(status, status.topology.shards[&id].primary));
    let mut table = Table::new(&["FROM", "TO", "SLOTS"]);
    for Transfer { slots, from, to } in transfers {
        table.add(&[&named(*from), &named(*to), &units::slots(slots)]);
    }
    let total: usize = transfers.iter().map(|transfer| transfer.slots.len()).sum();
    format!("Move {}:\n{table}", units::counted(total, "slot"))
}
