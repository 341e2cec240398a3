//! Collects what the nodes log, for the story of a failure and for checks of what they have complained of.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::sync::Once;
use std::time::Duration;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use super::{Place, machine, now, scheduler};

#[derive(Clone)]
pub struct Line {
    pub at: Duration,
    pub place: Place,
    pub text: String,
}

thread_local! {
    static LINES: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn reset() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Console).expect("nothing else collects logs"));
    LINES.take();
}

pub fn with_lines<T>(read: impl FnOnce(&[Line]) -> T) -> T {
    LINES.with_borrow(|lines| read(lines))
}

struct Console;

/// The node logs only events, so spans are ignored.
impl Subscriber for Console {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() <= Level::INFO
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event) {
        let Some(current) = scheduler::try_current().filter(|current| !current.is_dead) else { return };
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(text, "{value:?}"));
        let place = machine::with(current.machine, |machine| machine.place);
        LINES.with_borrow_mut(|lines| lines.push(Line { at: now(), place, text }));
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
