use picket_protocol::resp::Value;

use crate::testing::{Fixture, check};

#[test]
fn indexes_count_from_either_end() {
    check(
        r#"RPUSH l a b c b => 4
        LPUSHX none a => 0
        LINDEX l -1 => "b"
        LINDEX l -9223372036854775808 => nil
        LRANGE l -3 -2 => ["b", "c"]
        LPOS l b RANK -1 => 3
        LPOS l b COUNT 0 MAXLEN 3 => [1]
        LPOS none b COUNT 0 => []
        LSET l 4 x => -ERR index out of range
        LINSERT l AFTER nothing x => -1
        RPOP l 0 => []
        RPOP l 3 => ["b", "c", "b"]
        LTRIM l 1 0 => OK
        DBSIZE => 0"#,
    );
}

#[test]
fn a_move_loses_nothing() {
    check(
        r#"RPUSH l a b
        SET s 1
        LMOVE l s LEFT LEFT => -WRONGTYPE...
        LMOVE l l LEFT RIGHT => "a"
        RPOPLPUSH l m => "a"
        RPOPLPUSH m m => "a"
        LMPOP 3 none m l LEFT COUNT 5 => ["m", ["a"]]
        LRANGE l 0 -1 => ["b"]"#,
    );
}

#[test]
fn a_move_counts_as_one_change() {
    let mut fixture = Fixture::new();
    fixture.check("RPUSH l a \n LMOVE l m LEFT LEFT \n LMOVE l m LEFT LEFT => nil");
    assert_eq!(fixture.engine.change_count(), 2);
}

#[test]
fn waiters_are_served_in_the_order_they_came() {
    check(
        r#"b> BLPOP x l 0 => (blocked)
        c> BLMOVE l x RIGHT LEFT 0 => (blocked)
        d> BLMPOP 0 1 x LEFT COUNT 2 => (blocked)
        e> BRPOPLPUSH l x 1.5 => (blocked)
        RPUSH l 1 2 => 2
        b> => ["l", "1"]
        c> => "2"
        d> => ["x", ["2"]]
        e> => (blocked)
        +1500ms
        e> => nil
        DBSIZE => 0"#,
    );
}

#[test]
fn a_list_behaves_like_a_vector_in_every_form() {
    for (seed, chunk_setting) in [(1, -2), (2, -1), (3, 4), (4, 0)] {
        let (mut fixture, mut rng, mut model) = (Fixture::new(), fastrand::Rng::with_seed(seed), Vec::<String>::new());
        fixture.configure(|settings| settings.packing.list_max_size = chunk_setting);
        for step in 0..1500 {
            let size = if rng.u8(..50) == 0 { 9000 } else { [0, 1, 20, 127, 128][rng.usize(..5)] };
            let element = rng.char('a'..='c').to_string().repeat(size);
            let (index, count) = (rng.usize(..model.len().max(1)), rng.usize(..model.len().min(4) + 1));
            let first_copy = model.iter().position(|other| *other == element);
            let is_growing = step % 500 < 400;
            let words = match rng.u8(if is_growing { 0..5 } else { 3..9 }) {
                0 => {
                    model.insert(0, element.clone());
                    "LPUSH l".to_owned()
                }
                1 | 2 => {
                    model.push(element.clone());
                    "RPUSH l".to_owned()
                }
                3 if !model.is_empty() => {
                    model[index] = element.clone();
                    format!("LSET l {index}")
                }
                4 if let Some(pivot) = first_copy => {
                    model.insert(pivot + 1, element.clone());
                    format!("LINSERT l AFTER {element}")
                }
                5 => {
                    for _ in 0..=count {
                        model.iter().rposition(|other| *other == element).map(|copy| model.remove(copy));
                    }
                    format!("LREM l -{}", count + 1)
                }
                6 => {
                    model.retain(|other| *other != element);
                    "LREM l 0".to_owned()
                }
                _ => {
                    let (start, end) = (count.min(index), model.len() - if is_growing { 0 } else { count / 2 });
                    model = model[start.min(end)..end].to_vec();
                    fixture.check(&format!("LTRIM l {start} {}", end as i64 - 1));
                    continue;
                }
            };
            fixture.call(&words.split(' ').chain([&*element]).collect::<Vec<_>>());
            let expected = model.iter().skip(index).take(40).map(|element| Value::Bulk(element.clone().into()));
            let (start, stop) = (index.to_string(), (index + 39).to_string());
            assert_eq!(fixture.call(&["LRANGE", "l", &start, &stop]), Value::Array(expected.collect()));
            assert_eq!(fixture.run("LLEN l"), model.len().to_string());
        }
    }
}
