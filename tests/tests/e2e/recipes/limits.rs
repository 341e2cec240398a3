use picket_tests::{Client, until};

use super::manual::script_of;
use super::{at_once, everywhere, play};

#[test]
fn a_flash_sale_sells_each_unit_once_though_every_buyer_retries() {
    let script = script_of("Flash sale");
    everywhere("sale", |node| {
        play(node, "SET {sale}:stock 100 NX");
        let sold = at_once(node, 8, |client, shop| {
            let has_bought = |buyer: &usize| {
                let order = ("EVAL", &script, 2, "{sale}:stock", "{sale}:buyers", shop * 30 + buyer);
                let [first, retry] = [order; 2].map(|order| client.call::<bool>(order));
                assert_eq!(first, retry);
                first
            };
            (0..30).filter(has_bought).count()
        });
        assert_eq!(sold.iter().sum::<usize>(), 100);
        play(node, "GET {sale}:stock => 0 \n SCARD {sale}:buyers => 100");
    });
}

#[test]
fn a_rate_limiter_counts_a_request_once_and_forgets_it_after_the_window() {
    let script = script_of("Rate limiter");
    let admits = |client: &mut Client, request: usize, window_ms: u32| -> bool {
        client.call(("EVAL", &script, 1, "rate", request, 10, window_ms))
    };
    everywhere("rate", |node| {
        let admitted = at_once(node, 30, |client, request| [(); 2].map(|()| admits(client, request, 600_000)));
        assert!(admitted.iter().all(|[first, retry]| first == retry));
        assert_eq!(admitted.iter().filter(|[first, _]| *first).count(), 10);
        until("a short window to pass", || admits(&mut node.client(), 30, 20));
    });
}
