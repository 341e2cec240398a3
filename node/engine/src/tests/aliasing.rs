//! A snapshot holds an alias of each heavy value that it saves. This needs no engine, so it is quick under Miri.

use picket_rdb::write;

use crate::event::Event;
use crate::settings::Settings;
use crate::store::keyspace::{Context, Db, Deadline, Defragmentation, Expiry, Keyspace, Layout};
use crate::store::types::string::Str;

#[test]
fn a_value_may_change_move_or_go_while_a_snapshot_saves_it() {
    let mut keyspace = Keyspace::new(Layout::Databases(1), Settings::default(), None);
    let mut context = Context::new(0, Expiry::Delete);
    keyspace.db(&mut context).put(b"old", Str::new(vec![0; 70_000]), Deadline::Clear, "set");
    let mut expected = Vec::new();
    write::select_db(&mut expected, 0);
    keyspace.stored(b"old").unwrap().save(&mut expected);

    let changes: [fn(&mut Db); 4] = [
        |db| _ = db.edit::<Str>(b"old", "setrange").unwrap().unwrap().write_at(69_999, b"grown").unwrap(),
        |db| {
            let entry = db.take(b"old", Event::DELETED).unwrap();
            db.put_entry(entry.renamed(b"new"), Event::NEW_KEY);
        },
        |db| _ = db.edit::<Str>(b"new", "setrange").unwrap().unwrap().write_at(60_000, b"changed").unwrap(),
        |db| assert!(db.remove(b"new")),
    ];
    let mut slices = Vec::new();
    keyspace.begin_snapshot(None).unwrap();
    for change in changes {
        change(&mut keyspace.db(&mut context));
        assert!(keyspace.advance_snapshot(4096, &mut slices));
        keyspace.reallocate_some(&mut Defragmentation::default());
    }
    while keyspace.advance_snapshot(4096, &mut slices) {}
    keyspace.end_snapshot();
    assert!(slices.into_iter().map(|slice| slice.bytes).collect::<Vec<_>>().concat() == expected);
}
