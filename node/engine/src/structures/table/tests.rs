use std::collections::HashSet;

use fastrand::Rng;

use super::*;
use crate::structures::block::Block;

#[derive(Clone)]
struct Member(Block);

impl Member {
    fn key(&self) -> &[u8] {
        &self.0
    }
}

block_item!(Member);

fn add(table: &mut Table<Member>, number: u32) -> bool {
    let key = number.to_le_bytes();
    let hash = table.hash(&key);
    let is_new = table.find(hash, &key).is_none();
    if is_new {
        let position = table.insert(hash, Member(Block::concat(&[&key])));
        assert_eq!(table.at(position).key(), key);
    }
    is_new
}

fn number(item: &Member) -> u32 {
    u32::from_le_bytes(item.key().try_into().unwrap())
}

fn filled(count: u32) -> Table<Member> {
    let mut table = Table::default();
    assert!((0..count).all(|number| add(&mut table, number)));
    table
}

#[test]
fn a_table_behaves_like_a_set_as_it_grows_and_shrinks() {
    let (mut rng, mut table, mut model) = (Rng::with_seed(1), Table::default(), HashSet::new());
    for adding in [0.9, 0.05, 0.6, 0.0] {
        for _ in 0..25_000 {
            let key = rng.u32(..8000);
            if rng.f64() < adding {
                assert_eq!(add(&mut table, key), model.insert(key));
            } else {
                assert_eq!(table.remove_key(&key.to_le_bytes()).is_some(), model.remove(&key));
            }
        }
        assert_eq!(table.len(), model.len());
        assert_eq!(table.clone().iter().map(number).collect::<HashSet<_>>(), model);
    }
}

#[test]
fn an_emptied_table_gives_its_memory_back() {
    let mut table = filled(10_000);
    let slots = |table: &Table<Member>| table.segments.iter().map(|segment| segment.slots.len()).sum::<usize>();
    assert!(slots(&table) < 16_000);
    (0..10_000_u32).for_each(|key| drop(table.remove_key(&key.to_le_bytes())));
    assert_eq!((table.segments.len(), table.depth), (1, 0));
    assert!(slots(&table) <= 16);
}

#[test]
fn a_scan_of_a_still_table_returns_each_item_once() {
    let (table, mut seen, mut cursor) = (filled(5000), Vec::new(), 0);
    while {
        cursor = table.scan(cursor, 7, |_, item| seen.push(number(item)));
        cursor != 0
    } {}
    seen.sort_unstable();
    assert_eq!(seen, (0..5000).collect::<Vec<_>>());
}

#[test]
fn a_scan_misses_nothing_while_the_table_swells_and_shrinks() {
    let (mut table, mut seen, mut cursor) = (filled(500), HashSet::new(), 0);
    for step in 0.. {
        cursor = table.scan(cursor, 150, |_, item| _ = seen.insert(number(item)));
        if cursor == 0 {
            break;
        }
        for key in 1000..6000 {
            if step % 4 == 3 { drop(table.remove_key(&u32::to_le_bytes(key))) } else { _ = add(&mut table, key) }
        }
    }
    assert!((0..500).all(|key| seen.contains(&key)));
}

#[test]
fn random_items_are_uniform() {
    let (table, mut rng, mut draws) = (filled(2000), Rng::with_seed(2), [0.0_f64; 2000]);
    (0..100_000).for_each(|_| draws[number(table.at(table.random(&mut rng).unwrap())) as usize] += 1.0);
    let chi_squared: f64 = draws.iter().map(|count| (count - 50.0).powi(2) / 50.0).sum();
    // Seven standard deviations above its mean of 1999.
    assert!(chi_squared < 2440.0, "{chi_squared}");
}

#[test]
fn a_deadline_is_found_after_its_segment_split() {
    let mut table = filled(1);
    table.note_deadline(table.random(&mut Rng::new()).unwrap(), 50);
    (1..5000).for_each(|key| _ = add(&mut table, key));
    while let Some(segment) = table.next_due(0, 50) {
        table.sweep(segment, |item| (number(item) == 0).then_some(60));
    }
    let segment = table.next_due(0, 60).unwrap();
    assert!(table.sample(segment).any(|(_, item)| number(item) == 0));
    assert_eq!(table.next_due(segment + 1, 60), None);
}

fn in_scan_order(table: &Table<Member>) -> Vec<u32> {
    let mut numbers = Vec::new();
    table.scan(0, usize::MAX, |_, item| numbers.push(number(item)));
    numbers
}

#[test]
fn a_table_shrinks_with_deletions_in_the_order_of_a_scan() {
    let mut table = filled(50_000);
    let numbers = in_scan_order(&table);
    for key in &numbers[..numbers.len() - 3] {
        table.remove_key(&key.to_le_bytes()).unwrap();
        let slots: usize = table.segments.iter().map(|segment| segment.slots.len()).sum();
        assert!(slots <= 3 * table.len() + 16 * table.segment_count(), "{slots} slots for {} items", table.len());
    }
    assert!(table.segments.capacity() < 8);
    // Those that return first have their homes in the crowd.
    assert_eq!(numbers.iter().rev().filter(|&&key| add(&mut table, key)).count(), numbers.len() - 3);
    assert!(numbers.iter().all(|key| table.get(&key.to_le_bytes()).is_some()));
}

#[test]
fn every_item_can_be_drawn_from_the_overflow_of_a_full_segment() {
    let (mut rng, mut table) = (Rng::with_seed(1), filled(20_000));
    for key in in_scan_order(&table).iter().rev().skip(300) {
        table.remove_key(&key.to_le_bytes()).unwrap();
    }
    while table.segments[0].size() < MAX_SLOTS {
        table.segments[0].grow();
    }
    assert!(table.segments[0].slots.len() > MAX_SLOTS);
    let drawn: HashSet<_> = (0..60_000).map(|_| number(table.at(table.random(&mut rng).unwrap()))).collect();
    assert_eq!(drawn.len(), table.len());
}
