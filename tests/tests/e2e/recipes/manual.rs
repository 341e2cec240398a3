use picket_protocol::resp::split_words;
use picket_tests::{Deployment, Server};
use redis::ConnectionLike;

const MANUAL: &str = include_str!("../../../../docs/recipes.md");

/// The first script or library after the recipe's bold title.
pub fn script_of(title: &str) -> String {
    let (_, recipe) = MANUAL.split_once(&format!("**{title}.**")).expect("there is such a recipe");
    let line = recipe.lines().find(|line| line.starts_with("EVAL ") || line.starts_with("FUNCTION ")).unwrap();
    let words = split_words(line.as_bytes()).unwrap();
    String::from_utf8(words.into_iter().max_by_key(Vec::len).unwrap()).unwrap()
}

/// The lines of its code blocks, and the code in its tables that is a command.
fn commands() -> impl Iterator<Item = &'static str> {
    let parts = MANUAL.split("```").enumerate();
    parts.flat_map(|(index, part)| {
        let cells = part.lines().filter(|line| line.starts_with('|')).flat_map(|row| row.split('`').skip(1).step_by(2));
        let is_command = |code: &&str| code.starts_with(char::is_uppercase) && code.contains(' ');
        if index % 2 == 1 { part.trim().lines().collect() } else { cells.filter(is_command).collect::<Vec<_>>() }
    })
}

fn type_them_into(connection: &mut dyn ConnectionLike) {
    for line in commands() {
        let reply = redis::Cmd::new().arg(split_words(line.as_bytes()).unwrap()).exec(connection);
        assert_eq!(reply, Ok(()), "{line}");
    }
}

#[test]
fn every_command_of_the_manual_works_as_typed() {
    assert!(commands().count() > 40);
    let (node, cluster) = (Server::node(&[]), Deployment::cluster(1, 0));
    type_them_into(node.client().connection());
    type_them_into(cluster.primary().client().connection());
}

#[test]
fn a_retry_changes_nothing_and_gets_the_same_answer() {
    // These draw another id or job, or say that the group is there, as the manual tells.
    const TOLD: [&str; 4] = ["INCR", "BLMOVE", "XREADGROUP", "XGROUP"];
    let node = Server::node(&[]);
    let mut client = node.client();
    for line in commands() {
        let words = split_words(line.as_bytes()).unwrap();
        let mut send = || (client.call::<redis::Value>(&words), client.text("DEBUG DIGEST"));
        let (reply, data) = send();
        if !TOLD.iter().any(|name| line.starts_with(name)) {
            let (second_reply, second_data) = send();
            assert_eq!(second_data, data, "{line}");
            assert!(second_reply == reply || !line.starts_with("FCALL"), "{line}: {reply:?}, then {second_reply:?}");
        }
    }
}
