//! The gateway of a local cluster. The cluster works without it, so only one that the user asks for has to start.

use anyhow::{Result, ensure};
use picket_protocol::control::Status;
use tokio::time::{Instant, sleep};

use super::check_folders_are_new;
use super::layout::Layout;
use super::process::Process;
use crate::admin::{Admin, POLL_PERIOD};

/// The gateway that is to be started, if any. Its port is noted in the layout.
pub fn prepare(layout: &mut Layout, wanted_port: Option<u16>) -> Result<Option<Process>> {
    if let Some(running) = layout.gateway().filter(Process::is_running) {
        ensure!(
            wanted_port.is_none_or(|port| port == running.address().port),
            "{running} is running; leave out --gateway-port, or run `cluster-cli local down` first"
        );
        return Ok(None);
    }
    match place(layout, wanted_port.or(layout.gateway_port).unwrap_or(layout.port.saturating_sub(1))) {
        Err(error) if wanted_port.is_none() => {
            say!("Going on without a gateway: {error:#}.");
            Ok(None)
        }
        placed => placed.map(Some),
    }
}

/// Changes the layout only if it succeeds.
fn place(layout: &mut Layout, port: u16) -> Result<Process> {
    let mut placed = layout.clone();
    placed.gateway_port = Some(port);
    placed.check()?;
    let gateway = placed.gateway().expect("it has a port");
    gateway.check_can_start()?;
    if layout.gateway_port.is_none() {
        check_folders_are_new(std::slice::from_ref(&gateway))?;
    }
    *layout = placed;
    Ok(gateway)
}

/// Waits, within `--timeout`, until the sentinels hear from the gateway.
pub async fn until_heard(admin: &mut Admin, gateway: &Process) -> Result<Status> {
    let deadline = Instant::now() + admin.access.timeout;
    loop {
        let status = admin.status().await?;
        if status.gateways.iter().any(|heard| heard.report.address == gateway.address()) {
            return Ok(status);
        }
        if Instant::now() > deadline {
            let remedy = "If they are of an older release, run `cluster-cli local restart`";
            say!("The sentinels have not heard from {gateway}. {remedy}.");
            return Ok(status);
        }
        sleep(POLL_PERIOD).await;
    }
}
