//! All the slots on one line, in the colours of their shards.

use console::{Color, Style};
use picket_protocol::slot::{SLOT_COUNT, SlotSet};

use super::ShardView;

const CELLS: usize = 64;
const COLOURS: [Color; 5] = [Color::Cyan, Color::Magenta, Color::Blue, Color::Yellow, Color::Green];

/// The colour of the shard at this place in the list.
pub fn colour(at: usize) -> Style {
    Style::new().fg(COLOURS[at % COLOURS.len()])
}

/// Each cell has the last digit of the shard that owns most of its slots, so the map also reads without colour.
pub fn draw(shards: &[ShardView]) -> String {
    let cell = |first: usize| {
        let slots: SlotSet = (first..first + SLOT_COUNT / CELLS).map(|slot| slot as u16).collect();
        let shares = shards.iter().enumerate().map(|(at, shard)| (shard.slots.intersection(&slots).len(), at));
        match shares.max().filter(|&(share, _)| share > 0) {
            Some((_, at)) if shards[at].serving => colour(at).reverse().apply_to(shards[at].id.0 % 10).to_string(),
            _ => Style::new().red().bold().apply_to('!').to_string(),
        }
    };
    (0..SLOT_COUNT).step_by(SLOT_COUNT / CELLS).map(cell).collect()
}
