//! SHUTDOWN.

use picket_engine::command::parse::keyword;
use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Outcome};

use crate::node::shutdown::Options;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("shutdown", -1, shutdown, "Hands over, saves and exits.")
        .admin()
        .with(Flags::NO_MULTI.union(Flags::WHILE_BUSY))],
};

fn shutdown(call: &mut Call) -> Outcome {
    let mut options = Options::default();
    for word in call.args {
        match &*keyword(word) {
            b"SAVE" if options.save != Some(false) => options.save = Some(true),
            b"NOSAVE" if options.save != Some(true) => options.save = Some(false),
            b"NOW" => options.now = true,
            b"FORCE" => options.force = true,
            b"ABORT" if call.args.len() == 1 => return Err(Error::new("ERR No shutdown in progress.")),
            _ => return Err(Error::SYNTAX),
        }
    }
    if let Err(busy) = call.engine.scripts.check_not_busy() {
        if options.save != Some(false) {
            return Err(busy);
        }
        // All that was acknowledged is in the log, and nothing of the script is.
        tracing::warn!("exiting in the middle of a script");
        std::process::exit(0);
    }
    let node = super::node(call);
    call.defer(|mut reply| async move {
        node.shutdown.request(options).await;
        reply.error("ERR Errors trying to SHUTDOWN. Check logs.");
        reply
    });
    Ok(())
}
