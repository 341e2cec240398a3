//! Turns the rows of [`settings`](super) into a typed struct and a table for use by name.

use super::{DECLARATIONS, Settings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// `CONFIG SET` can change it.
    Live,
    /// It is given at start.
    Fixed,
    /// It is given at start, and `CONFIG GET` does not show it.
    Hidden,
}

pub struct Declaration {
    pub section: &'static str,
    pub field: &'static str,
    pub aliases: &'static [&'static str],
    pub default: &'static str,
    pub help: &'static str,
    pub access: Access,
    pub syntax: fn() -> String,
    pub is_list: fn() -> bool,
    pub get: fn(&Settings) -> String,
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
}

impl Declaration {
    /// Takes a name or an alias in lower case.
    pub fn find(name: &str) -> Option<&'static Self> {
        DECLARATIONS.iter().find(|declaration| declaration.names().any(|known| known == name))
    }

    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        std::iter::once(self.name()).chain(self.aliases.iter().map(ToString::to_string))
    }
}

macro_rules! declare_settings {
    ($($section:literal {
        $(#[doc = $help:literal] $field:ident $(| $alias:literal)*: $type:ty = $default:literal, $form:expr, $access:ident;)*
    })*) => {
        use super::forms::Form;

        #[derive(Clone)]
        pub struct Settings {
            $($(#[doc = $help] pub $field: $type,)*)*
            /// The words after `user` on each such line of the config file.
            pub users: Vec<Vec<String>>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($field: $form.parse($default, None).expect($default),)*)* users: Vec::new() }
            }
        }

        pub(super) static DECLARATIONS: &[Declaration] = &[$($(Declaration {
            section: $section,
            field: stringify!($field),
            aliases: &[$($alias),*],
            default: $default,
            help: $help.trim_ascii(),
            access: Access::$access,
            syntax: || Form::<$type>::syntax(&$form),
            is_list: || Form::<$type>::is_list(&$form),
            get: |settings| $form.show(&settings.$field),
            set: |settings, text| $form.parse(text, Some(&settings.$field)).map(|value| settings.$field = value),
        },)*)*];
    };
}

pub(super) use declare_settings;
