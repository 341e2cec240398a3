//! Requests and records that no sound client or primary would make.

use crate::ReplayError;
use crate::journal::Journal;
use crate::testing::Fixture;

#[test]
fn the_full_name_of_a_subcommand_is_no_command() {
    let mut fixture = Fixture::new();
    let table = fixture.engine.commands.clone();
    for name in table.iter().map(|listing| &listing.full_name).filter(|name| name.contains('|')) {
        fixture.check(&format!("{name} => -ERR unknown command '{name}' \n {name} x => -ERR unknown command..."));
    }
}

#[test]
fn a_record_that_cannot_go_on_is_refused() {
    let outcome = Fixture::new().fresh_engine().replay(0, &Journal::new(b"QUIT\r\nSET k v\r\n").encode());
    assert!(matches!(outcome, Err(ReplayError::Stuck)), "{outcome:?}");
}
