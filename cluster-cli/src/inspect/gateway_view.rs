//! A gateway, as `status` and `top` show it. All but the host is the gateway's own word.

use std::fmt;
use std::net::IpAddr;

use picket_protocol::control::GatewayStatus;
use picket_protocol::topology::Address;
use serde::Serialize;

use crate::output::{printable, units};

#[derive(Clone, Serialize)]
pub struct GatewayView {
    address: Address,
    /// Where it calls the sentinels from.
    host: String,
    /// None if it serves the cluster.
    group: Option<String>,
    clients: u64,
    requests_per_second: u64,
    failed_requests: u64,
    draining: bool,
}

impl GatewayView {
    pub fn of(GatewayStatus { host, group, report }: &GatewayStatus) -> Self {
        Self {
            address: report.address.clone(),
            host: host.clone(),
            group: group.clone(),
            clients: report.clients,
            requests_per_second: report.requests_per_second,
            failed_requests: report.failed_requests,
            draining: report.is_draining,
        }
    }
}

impl fmt::Display for GatewayView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        if self.host != self.address.host && !self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            write!(f, " on {}", printable(&self.host))?;
        }
        if let Some(group) = &self.group {
            write!(f, " for {}", printable(group))?;
        }
        write!(f, ", {}, {} ops/s", units::counted(self.clients, "client"), units::brief(self.requests_per_second))?;
        if self.failed_requests > 0 {
            write!(f, ", {} failed", units::counted(self.failed_requests, "request"))?;
        }
        if self.draining { f.write_str(", shutting down") } else { Ok(()) }
    }
}
