//! The sessions of gateways: the replies that a gateway may not have got yet, to bundles that have written.
//!
//! They are logged in the same record as those writes. So whichever copy has the writes has their replies, and can answer
//! a bundle that is sent again without running it twice. This is the client session of the Raft dissertation (6.3).

use std::collections::BTreeMap;

use picket_commands::{Error, Millis};
use picket_protocol::gateway::{Bounce, Header, SessionId};
use picket_protocol::resp::{Args, Reply, parse_integer};

use super::ClientKey;

/// `id user first-unanswered [number count replies]...`. It begins the session if need be.
pub const KEEP: &str = "picket.keep";
/// `id...`
pub const FORGET: &str = "picket.forget";
/// The field of a snapshot that holds the sessions, as [`KEEP`] commands.
pub const SNAPSHOT_FIELD: &str = "picket-sessions";

/// How long a session outlasts its link.
const LIFETIME: Millis = 120_000;
/// The same while there are more than [`MANY`].
const SHORT_LIFETIME: Millis = 5000;
const MANY: usize = 50_000;
const SWEEP_PERIOD: Millis = 1000;

#[derive(Default)]
pub struct Sessions {
    by_id: BTreeMap<SessionId, Session>,
    kept_bytes: usize,
    swept_at: Millis,
}

pub(crate) struct Session {
    /// Only this user may resume it.
    pub user: Vec<u8>,
    presence: Presence,
    /// By the bundle's number.
    kept: BTreeMap<u64, Replies>,
}

/// Of a session's link, at this node.
#[derive(Clone, Copy)]
enum Presence {
    Attached(ClientKey),
    /// The time counts from the next sweep, which a replica never makes.
    Absent,
    AbsentSince(Millis),
}

/// To consecutive requests of a bundle.
#[derive(Default)]
pub(crate) struct Replies {
    pub count: usize,
    pub bytes: Vec<u8>,
}

/// The state of a client that is a gateway's link.
pub(crate) struct Link {
    pub session: SessionId,
    /// That of the present bundle.
    pub header: Header,
    /// How many of its requests are still to come.
    pub left: usize,
    /// How many of those are answered already, by kept replies or by a bounce.
    pub answered: usize,
    /// The reply to all the others, if its database cannot be selected.
    pub refusal: Option<Error>,
    /// Set by a request that must not run here and now.
    pub bounce: Option<Bounce>,
    pub reply_bytes: usize,
    /// Its replies since it last wrote. They are kept if it writes again, since a read that ran anew would see that write.
    pub unkept: Replies,
    /// How many bytes of replies the other copies still keep for nothing.
    pub released_bytes: usize,
    /// Its session began while nothing could be logged, as on a full disk. It serves reads all the same.
    pub is_unlogged: bool,
}

impl Link {
    pub fn new(session: SessionId) -> Self {
        Self {
            session,
            header: Header::default(),
            left: 0,
            answered: 0,
            refusal: None,
            bounce: None,
            reply_bytes: 0,
            unkept: Replies::default(),
            released_bytes: 0,
            is_unlogged: false,
        }
    }
}

impl Sessions {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    /// The commands that rebuild them all.
    pub fn save(&self) -> Vec<u8> {
        let mut commands = Vec::new();
        for (id, session) in &self.by_id {
            encode_keep(
                &mut commands,
                *id,
                &session.user,
                0,
                session.kept.iter().map(|(number, kept)| (*number, kept)),
            );
        }
        commands
    }

    pub(crate) fn get(&self, id: SessionId) -> Option<&Session> {
        self.by_id.get(&id)
    }

    pub(crate) fn kept(&self, id: SessionId, number: u64) -> Option<&Replies> {
        self.by_id.get(&id)?.kept.get(&number)
    }

    /// Returns the link that it had before.
    pub(crate) fn attach(&mut self, id: SessionId, user: &[u8], link: ClientKey) -> Option<ClientKey> {
        match std::mem::replace(&mut self.open(id, user).presence, Presence::Attached(link)) {
            Presence::Attached(old) => Some(old),
            Presence::Absent | Presence::AbsentSince(_) => None,
        }
    }

    pub(crate) fn detach(&mut self, id: SessionId, link: ClientKey) {
        if let Some(session) = self.by_id.get_mut(&id)
            && matches!(session.presence, Presence::Attached(attached) if attached == link)
        {
            session.presence = Presence::Absent;
        }
    }

    /// For a node that stops leading, and so will not see where their links go.
    pub(crate) fn detach_all(&mut self) {
        self.by_id.values_mut().for_each(|session| session.presence = Presence::Absent);
    }

    /// Adds to what is kept of a bundle.
    pub(crate) fn keep(&mut self, id: SessionId, user: &[u8], number: u64, replies: Replies) {
        self.kept_bytes += replies.bytes.len();
        let kept = self.open(id, user).kept.entry(number).or_default();
        kept.count += replies.count;
        if kept.bytes.is_empty() {
            kept.bytes = replies.bytes;
        } else {
            kept.bytes.extend(replies.bytes);
        }
    }

    /// Drops the replies that have arrived, and says how many bytes they had.
    pub(crate) fn release(&mut self, id: SessionId, first_unanswered: u64) -> usize {
        let Some(session) = self.by_id.get_mut(&id) else { return 0 };
        let mut bytes = 0;
        while let Some(oldest) = session.kept.first_entry().filter(|oldest| *oldest.key() < first_unanswered) {
            bytes += oldest.remove().bytes.len();
        }
        self.kept_bytes -= bytes;
        bytes
    }

    pub(crate) fn forget(&mut self, id: SessionId) {
        self.release(id, u64::MAX);
        self.by_id.remove(&id);
    }

    /// Carries out a [`KEEP`] command. `None` if it is malformed.
    pub(crate) fn replay_keep(&mut self, args: Args) -> Option<()> {
        let number = |word| parse_integer(word).map(i64::cast_unsigned);
        let id = SessionId(args.at(0).try_into().ok()?);
        let user = args.at(1);
        self.open(id, user);
        self.release(id, number(args.at(2))?);
        for at in (3..args.len()).step_by(3) {
            let replies = Replies { count: number(args.get(at + 1)?)? as usize, bytes: args.get(at + 2)?.to_vec() };
            self.keep(id, user, number(args.at(at))?, replies);
        }
        Some(())
    }

    /// Those whose links have stayed away too long.
    pub(crate) fn overdue(&mut self, now: Millis) -> Vec<SessionId> {
        if now.abs_diff(self.swept_at) < SWEEP_PERIOD {
            return Vec::new();
        }
        self.swept_at = now;
        let lifetime = if self.count() > MANY { SHORT_LIFETIME } else { LIFETIME };
        let mut overdue = Vec::new();
        for (id, session) in &mut self.by_id {
            match session.presence {
                Presence::Absent => session.presence = Presence::AbsentSince(now),
                Presence::AbsentSince(since) if now.saturating_sub(since) >= lifetime => overdue.push(*id),
                Presence::Attached(_) | Presence::AbsentSince(_) => {}
            }
        }
        overdue
    }

    fn open(&mut self, id: SessionId, user: &[u8]) -> &mut Session {
        let new = || Session { user: user.to_vec(), presence: Presence::Absent, kept: BTreeMap::new() };
        self.by_id.entry(id).or_insert_with(new)
    }
}

/// Appends a [`KEEP`] command for the replies of these bundles.
pub(crate) fn encode_keep<'a>(
    out: &mut Vec<u8>,
    id: SessionId,
    user: &[u8],
    first_unanswered: u64,
    bundles: impl ExactSizeIterator<Item = (u64, &'a Replies)>,
) {
    let mut command = Reply::default();
    command.array(4 + 3 * bundles.len());
    [KEEP.as_bytes(), &id.0, user].iter().for_each(|word| command.bulk(word));
    command.bulk_integer(first_unanswered.cast_signed());
    for (number, replies) in bundles {
        command.bulk_integer(number.cast_signed());
        command.bulk_integer(replies.count);
        command.bulk(&replies.bytes);
    }
    out.extend_from_slice(command.since(0));
}
