//! Files, flags and `CONFIG SET` give the settings that they spell, and `docs/settings.md` is current.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::settings::{Access, Declaration};
use super::*;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    fn load(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> Result<Config, String> {
        let (file, dir) = (self.write("redis.conf", content), self.0.path().display().to_string());
        let arguments: Vec<_> = [&file, "--dir", &dir].iter().chain(flags).map(ToString::to_string).collect();
        startup::load(&arguments).map_err(|error| error.to_string().replace(&format!("{dir}/"), ""))
    }
}

fn value(config: &Config, name: &str) -> String {
    config.values(|candidate| candidate == name).pop().expect(name).1
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    Folder::new().load(content, &[]).err().expect("a refusal")
}

#[test]
fn each_setting_reads_back_what_it_shows_and_has_names_of_its_own() {
    let mut settings = Settings::default();
    for declaration in DECLARATIONS {
        let shown = (declaration.get)(&settings);
        (declaration.set)(&mut settings, &shown).unwrap();
        assert_eq!((declaration.get)(&settings), shown);
    }
    let mut seen = HashSet::new();
    let names = DECLARATIONS.iter().flat_map(Declaration::names).chain(foreign::names().map(String::from));
    let repeated: Vec<_> = names.filter(|name| !seen.insert(name.clone())).collect();
    assert!(repeated.is_empty(), "named twice, perhaps still in foreign.rs: {repeated:?}");
}

#[test]
fn case_quotes_units_and_line_endings_read_the_same() {
    for content in [
        &b"maxmemory 2097152\nappendfsync always\nrequirepass a\\b\n"[..],
        b"\xEF\xBB\xBFMaxMemory 2MB\r\n\r\n  APPENDFSYNC\t'Always' \r\nrequirepass \"a\\\\b\"",
        b"# caf\xE9, it's Latin-1\rmaxmemory \"2048kb\"\rappendfsync always\rrequirepass 'a\\b'\r",
    ] {
        let settings = Folder::new().load(content, &[]).unwrap().get();
        assert_eq!((settings.maxmemory, settings.appendfsync), (2 << 20, AppendFsync::Always));
        assert!(settings.requirepass.as_ref().unwrap().matches(b"a\\b"));
    }
}

#[test]
fn flags_override_the_file_and_its_includes() {
    let folder = Folder::new();
    let pattern = folder.write("1.part", "port 1\ntimeout 5\nmaxclients 1").replace("1.part", "*.part");
    folder.write("2.part", "timeout 7");
    let flags = ["--port=3", "--replicaof", "example", "7", "--requirepass", "--odd"];
    let config = folder.load(format!("include {pattern}\nmaxclients 2"), &flags).unwrap();
    let settings = config.get();
    assert_eq!((settings.port, settings.timeout, settings.maxclients), (3, Duration::from_secs(7), 2));
    assert_eq!([value(&config, "slaveof"), value(&config, "requirepass")], ["example 7", "--odd"]);
}

#[test]
fn repeated_lines_add_up_as_in_redis() {
    let folder = Folder::new();
    let content = "save 900 1\nsave 60 5\nclient-output-buffer-limit pubsub 1k 2 3\nuser a on\nuser b off";
    let config = folder.load(content, &[]).unwrap();
    assert_eq!(value(&config, "save"), "900 1 60 5");
    assert_eq!(
        value(&config, "client-output-buffer-limit"),
        "normal 0 0 0 slave 268435456 67108864 60 pubsub 1000 2 3"
    );
    assert_eq!(config.get().users, [["a", "on"], ["b", "off"]]);
    for flags in [&["--save", ""][..], &["--save", "--port", "1"]] {
        assert_eq!(folder.load(content, flags).unwrap().get().save, []);
    }
}

#[test]
fn tuning_for_redis_is_accepted_but_an_unkept_promise_is_not() {
    let config = Folder::new().load("hz 50\noom-score-adj-values 0 200 800\nreplica-read-only yes", &[]).unwrap();
    assert_eq!(value(&config, "hz"), "50");
    assert!(refusal("\nrename-command FLUSHALL \"\"").starts_with("redis.conf:2: rename-command: not supported"));
    assert!(refusal("replica-read-only no").contains("never takes writes"));
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    assert_eq!(
        refusal("\n\nrequirpass x"),
        "redis.conf:3: requirpass: there is no such setting; did you mean requirepass?"
    );
    assert_eq!(refusal("port 70000"), "redis.conf:1: port: argument must be between 0 and 65535 inclusive");
    assert_eq!(refusal("maxmemory 1.5gb"), "redis.conf:1: maxmemory: argument must be a memory value");
    assert_eq!(refusal("requirepass"), "redis.conf:1: requirepass: it needs a value");
    assert_eq!(refusal("requirepass \"open"), "redis.conf:1: the quotes are unbalanced");
    assert!(refusal("requirepass two words").contains("it takes one value"));
    assert!(refusal("dbfilename ../x").contains("just a filename"));
    assert!(refusal("cluster-announce-hostname a,b").contains("one IP address or host name"));
    assert!(refusal(b"\xFF\xFEp\0o\0r\0t\0").contains("save the file as UTF-8"));

    let folder = Folder::new();
    let itself = folder.write("redis.conf", "");
    assert!(folder.load(format!("include {itself}"), &[]).err().unwrap().contains("include each other"));
}

#[test]
fn a_change_is_all_or_nothing() {
    let config = Config::from(Settings::default());
    let changes = config.subscribe();
    for (pair, reason) in [
        (("timeout", "x"), "argument couldn't be parsed into an integer"),
        (("dir", "/tmp"), "can't set immutable config"),
        (("MAXMEMORY", "2"), "duplicate parameter"),
    ] {
        assert_eq!(config.set([("maxmemory", "1"), pair]), Err(SetError::refused(pair.0, reason)));
    }
    assert_eq!(config.set([("nope", "1")]), Err(SetError::Unknown("nope".into())));
    assert!(!changes.has_changed().unwrap());

    config.set([("maxmemory", "1k"), ("lua-time-limit", "7")]).unwrap();
    assert_eq!((changes.borrow().maxmemory, value(&config, "busy-reply-threshold")), (1000, "7".into()));
}

#[test]
fn rewritten_changes_outlast_a_restart() {
    let (folder, content, password) = (Folder::new(), "save 1 1\ntimeout 1", "\"é\\ \n#");
    let config = folder.load(content, &[]).unwrap();
    config.set([("save", "2 2"), ("timeout", "2"), ("requirepass", password)]).unwrap();
    let (path, text) = config.rewritten();
    fs::write(path, &text).unwrap();

    let restarted = folder.load(content, &[]).unwrap();
    assert_eq!(["save", "timeout", "requirepass"].map(|name| value(&restarted, name)), ["2 2", "2", password]);
    assert_eq!(restarted.rewritten().1, text);
    assert_eq!(value(&folder.load(content, &["--timeout", "3"]).unwrap(), "timeout"), "3");
}

#[test]
fn a_nodes_own_setting_wins_over_a_cluster_wide_one() {
    let config = Folder::new().load("timeout 1", &[]).unwrap();
    config.share(&[("timeout", "2"), ("maxmemory", "2")].map(|(name, text)| (name.into(), text.into())).into());
    assert_eq!([value(&config, "timeout"), value(&config, "maxmemory")], ["1", "2"]);
    config.share(&BTreeMap::new());
    assert_eq!(config.get().maxmemory, 0);
}

#[test]
fn the_cluster_secret_comes_from_its_file_and_is_never_shown() {
    let folder = Folder::new();
    let config = folder.load("", &["--cluster-secret-file", &folder.write("secret", "hush\n")]).unwrap();
    assert!(config.get().cluster_secret.as_ref().unwrap().matches(b"hush"));
    assert!(config.values(|_| true).iter().all(|(_, value)| value != "hush"));
}

fn tables() -> String {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{}`", text.replace('|', "\\|")) };
    let mut page = String::new();
    for section in manual::sections() {
        _ = writeln!(page, "\n## {}\n\n| Setting | Value | Default | Live | Meaning |", section[0].section);
        page += "|---|---|---|---|---|\n";
        for setting in section {
            let names = setting.names().map(|name| code(&name)).collect::<Vec<_>>().join(", ");
            let (syntax, default) = (code(&(setting.syntax)()), code(setting.default));
            let live = if setting.access == Access::Live { "yes" } else { "no" };
            _ = writeln!(page, "| {names} | {syntax} | {default} | {live} | {} |", setting.help);
        }
    }
    page += "\n## Refused settings\n\n| Setting | Accepted as | Why |\n|---|---|---|\n";
    for (names, harmless, remedy) in foreign::REFUSED {
        let names = names.split(' ').map(code).collect::<Vec<_>>().join(", ");
        _ = writeln!(page, "| {names} | {} | {remedy} |", code(harmless));
    }
    page
}

#[test]
fn the_manual_lists_the_declared_settings() {
    super::page_check::check_page("settings.md", &tables());
}
