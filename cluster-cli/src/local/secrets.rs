//! Which of `cluster-cli`'s secrets go to the processes that it starts. They travel in the environment.

use std::fs;

use anyhow::{Result, ensure};
use picket_protocol::topology::CLUSTER_USERS;

use super::layout::Layout;
use super::process::{Process, Secrets};
use crate::access::Access;

/// Notes in the layout whether they include a password.
///
/// One that only logs in, as a user whom the cluster keeps, is left out: it would hide the cluster's default user, and
/// shut clients out of the sentinels.
pub fn choose(layout: &mut Layout, access: &Access) -> Result<Secrets> {
    let is_for_processes = access.user == "default" && (layout.has_password || !keeps_default_user(layout));
    let password = access.password.clone().filter(|_| is_for_processes);
    ensure!(
        password.is_some() || !layout.has_password || !layout.members().iter().any(Process::is_running),
        "the cluster runs with a password, which a new process needs too; give it as --password, without --user"
    );
    layout.has_password = password.is_some();
    Ok(Secrets { cluster: access.secret.clone(), password })
}

/// The nodes' copies tell, even while the sentinels are down.
fn keeps_default_user(layout: &Layout) -> bool {
    let mut copies = layout.nodes().into_iter().flat_map(|node| fs::read_to_string(node.folder().join(CLUSTER_USERS)));
    copies.any(|users| users.lines().any(|line| line.starts_with("user default ")))
}
