use picket_protocol::resp::split_words;
use picket_tests::{Deployment, Server};
use redis::ConnectionLike;

/// The lines of its code blocks, and the code in its tables that is a command.
fn commands() -> impl Iterator<Item = &'static str> {
    let parts = include_str!("../../../../docs/recipes.md").split("```").enumerate();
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
