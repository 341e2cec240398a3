//! The gateways that have been heard from lately. They are only shown to operators, and nothing is decided by them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use picket_protocol::control::GatewayStatus;
use picket_protocol::gateway::MapRequest;
use picket_protocol::topology::Address;

/// A gateway reports at least once a second.
const REMEMBERED_FOR: Duration = Duration::from_secs(4);

// Any client can claim to be a gateway.
const MOST_GATEWAYS: usize = 1024;
const LONGEST_GROUP_NAME: usize = 255;

/// By the address that each listens on, and the host that it calls from.
#[derive(Default)]
pub struct Gateways(Mutex<BTreeMap<(Address, IpAddr), Sighting>>);

struct Sighting {
    at: Instant,
    status: GatewayStatus,
}

impl Sighting {
    fn is_recent(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.at) < REMEMBERED_FOR
    }
}

impl Gateways {
    pub fn note(&self, now: Instant, host: IpAddr, MapRequest { group, gateway: report, .. }: &MapRequest) {
        // A request without a report has an empty address, which no reader of a status would accept.
        if report.address.host.is_empty() || group.as_ref().is_some_and(|name| name.len() > LONGEST_GROUP_NAME) {
            return;
        }
        let key = (report.address.clone(), host);
        let mut sightings = self.0.lock();
        if !sightings.contains_key(&key) {
            sightings.retain(|_, sighting| sighting.is_recent(now));
            if sightings.len() >= MOST_GATEWAYS {
                return;
            }
        }
        let status = GatewayStatus { host: host.to_string(), group: group.clone(), report: report.clone() };
        sightings.insert(key, Sighting { at: now, status });
    }

    pub fn recent(&self, now: Instant) -> Vec<GatewayStatus> {
        let sightings = self.0.lock();
        sightings.values().filter(|sighting| sighting.is_recent(now)).map(|sighting| sighting.status.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use picket_protocol::gateway::GatewayReport;

    use super::*;

    fn request(port: u16) -> MapRequest {
        let gateway = GatewayReport { address: Address::new("127.0.0.1", port), ..GatewayReport::default() };
        MapRequest { gateway, ..MapRequest::default() }
    }

    #[test]
    fn gateways_with_one_address_are_told_apart_by_their_hosts() {
        let (gateways, now) = (Gateways::default(), Instant::now());
        for host in [1, 2, 2] {
            gateways.note(now, [10, 0, 0, host].into(), &request(6379));
        }
        let hosts: Vec<_> = gateways.recent(now).into_iter().map(|gateway| gateway.host).collect();
        assert_eq!(hosts, ["10.0.0.1", "10.0.0.2"]);
    }

    #[test]
    fn a_full_list_keeps_those_that_report_and_makes_room_as_others_fall_silent() {
        let (gateways, start, host) = (Gateways::default(), Instant::now(), [10, 0, 0, 1].into());
        (1..=2000).for_each(|port| gateways.note(start, host, &request(port)));
        assert_eq!(gateways.recent(start).len(), MOST_GATEWAYS);

        gateways.note(start + REMEMBERED_FOR / 2, host, &request(7));
        let later = start + REMEMBERED_FOR;
        gateways.note(later, host, &request(2000));
        let ports: Vec<_> = gateways.recent(later).iter().map(|gateway| gateway.report.address.port).collect();
        assert_eq!(ports, [7, 2000]);
    }
}
