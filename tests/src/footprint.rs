//! A server's memory as the kernel sees it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::Server;

/// One entry of `/proc/PID/smaps`.
struct Mapping {
    addresses: Range<usize>,
    may_have_huge_pages: bool,
    has_denied_huge_pages: bool,
}

impl Server {
    /// A size in `/proc/PID/status`, such as `RssAnon` or `VmHWM`.
    #[track_caller]
    pub fn status_bytes(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the server runs");
        let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        1024 * kilobytes.and_then(|text| text.trim().parse::<usize>().ok()).expect("the kernel gives that size")
    }

    /// By how much `khugepaged` can make the idle server grow, given all the time it needs, which can be hours.
    ///
    /// It fills each range that may have a huge page and holds at least one small one.
    #[track_caller]
    pub fn refillable_bytes(&self) -> usize {
        const ENTRY_LEN: usize = 8;
        let page = rustix::param::page_size();
        let huge_page = page / ENTRY_LEN * page;
        let page_map = File::open(format!("/proc/{}/pagemap", self.pid())).expect("the server is our child");
        let missing_at = |start: usize| {
            let mut entries = vec![0; page];
            page_map.read_exact_at(&mut entries, (start / page * ENTRY_LEN) as u64).expect("a mapped range");
            let is_present = |entry: &&[u8; ENTRY_LEN]| u64::from_ne_bytes(**entry) >> 63 == 1;
            match entries.as_chunks().0.iter().filter(is_present).count() {
                0 => 0,
                present => huge_page - present * page,
            }
        };
        let eligible = self.mappings().into_iter().filter(|mapping| mapping.may_have_huge_pages);
        let ranges = eligible.flat_map(|Mapping { addresses, .. }| {
            (addresses.start.div_ceil(huge_page)..addresses.end / huge_page).map(|number| number * huge_page)
        });
        ranges.map(missing_at).sum()
    }

    /// How much of its address space it has asked the kernel to keep huge pages out of.
    #[track_caller]
    pub fn bytes_denied_huge_pages(&self) -> usize {
        let denied = self.mappings().into_iter().filter(|mapping| mapping.has_denied_huge_pages);
        denied.map(|mapping| mapping.addresses.len()).sum()
    }

    fn mappings(&self) -> Vec<Mapping> {
        let mut mappings = Vec::new();
        for line in fs::read_to_string(format!("/proc/{}/smaps", self.pid())).expect("the server is our child").lines()
        {
            if let Some(addresses) = addresses_of(line) {
                mappings.push(Mapping { addresses, may_have_huge_pages: false, has_denied_huge_pages: false });
            } else if let (Some(flag), Some(last)) = (line.strip_prefix("THPeligible:"), mappings.last_mut()) {
                last.may_have_huge_pages = flag.trim() == "1";
            } else if let (Some(flags), Some(last)) = (line.strip_prefix("VmFlags:"), mappings.last_mut()) {
                last.has_denied_huge_pages = flags.split(' ').any(|flag| flag == "nh");
            }
        }
        mappings
    }
}

/// If the line opens a mapping.
fn addresses_of(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
