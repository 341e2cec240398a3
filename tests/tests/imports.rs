//! Imports run one way: no two modules of a crate depend on each other, a parent and its children aside.
//!
//! A module answers for all that is inside it. So if `a::x` imports from `b`, nothing in `b` may import from `a`, even
//! by way of a third module. What is only compiled for tests does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree};

const CRATES: &[&str] = &[
    "cluster-cli/src/main.rs",
    "gateway/src/main.rs",
    "common/commands/src/lib.rs",
    "common/protocol/src/lib.rs",
    "common/rules/src/lib.rs",
    "common/runtime/src/lib.rs",
    "node/engine/src/lib.rs",
    "node/src/lib.rs",
    "node/rdb/src/lib.rs",
    "sentinel/src/main.rs",
    "tests/bench/main.rs",
    "tests/chaos/main.rs",
    "tests/src/lib.rs",
];

#[test]
fn no_modules_import_each_other() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let found = CRATES.iter().map(|root| (root, cycles(&repository.join(root))));
    assert_eq!(found.filter(|(_, cycles)| !cycles.is_empty()).collect::<Vec<_>>(), []);
}

#[test]
fn a_cycle_is_found_through_children_and_reexports() {
    let folder = picket_tests::scratch_folder();
    let root = folder.path().join("lib.rs");
    let source = "mod a { mod inner { use crate::B; } }
        mod b { pub struct B; fn f() { super::c::g() } }
        mod c { use crate::a::{self}; }
        mod d { use crate::a; }
        use b::B;";
    fs::write(&root, source).unwrap();
    assert_eq!(cycles(&root), ["a -> b", "b -> c", "c -> a"]);
}

/// The names from a crate's root down to a module or an item.
type Names = Vec<String>;

/// Each import between two siblings that is part of a cycle.
fn cycles(root: &Path) -> Vec<String> {
    let mut krate = Crate { folder: root.parent().unwrap().to_owned(), ..Crate::default() };
    krate.read(root);
    let mut imports = BTreeSet::new();
    for (module, path) in &krate.paths {
        let Some(target) = krate.module_of(module, path) else { continue };
        let shared = module.iter().zip(&target).take_while(|(a, b)| a == b).count();
        if shared < module.len() && shared < target.len() {
            imports.insert((module[..=shared].join("::"), target[..=shared].join("::")));
        }
    }
    let in_cycles = imports.iter().filter(|(from, to)| reachable(&imports, to).contains(from));
    in_cycles.map(|(from, to)| format!("{from} -> {to}")).collect()
}

fn reachable<'a>(imports: &'a BTreeSet<(String, String)>, start: &'a String) -> BTreeSet<&'a String> {
    let mut seen = BTreeSet::new();
    let mut queue = vec![start];
    while let Some(module) = queue.pop() {
        if seen.insert(module) {
            queue.extend(imports.iter().filter(|(from, _)| from == module).map(|(_, to)| to));
        }
    }
    seen
}

#[derive(Default)]
struct Crate {
    folder: PathBuf,
    /// The module that is being read.
    current: Names,
    modules: BTreeSet<Names>,
    /// Every path, as it is written, with the module that it stands in.
    paths: Vec<(Names, Names)>,
    /// What `use` has brought into a module under a name.
    aliases: BTreeMap<(Names, String), Names>,
}

impl Crate {
    fn read(&mut self, file: &Path) {
        self.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
    }

    /// The module that defines what `path` names when it stands in `module`. `None` for another crate's item.
    fn module_of(&self, module: &Names, path: &[String]) -> Option<Names> {
        let mut at = module.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.modules.contains(&child) => at = child,
                _ => match self.aliases.get(&(at.clone(), name.clone())) {
                    Some(original) if original[0] != *name => {
                        return self.module_of(&at, &[original, &path[index + 1..]].concat());
                    }
                    _ => return (index > 0).then_some(at),
                },
            }
        }
        Some(at)
    }

    fn add_use(&mut self, mut path: Names, tree: &UseTree) {
        let (original, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree)),
            UseTree::Glob(_) => return self.paths.push((self.current.clone(), path)),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        path.push(original.to_string());
        self.aliases.insert((self.current.clone(), name.to_string()), path.clone());
        self.paths.push((self.current.clone(), path));
    }
}

impl Visit<'_> for Crate {
    fn visit_item(&mut self, item: &Item) {
        if !matches!(item, Item::Mod(module) if module.attrs.iter().any(is_for_tests)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.current.push(module.ident.to_string());
        self.modules.insert(self.current.clone());
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            let place = self.folder.join(self.current.join("/"));
            let files = [place.with_extension("rs"), place.join("mod.rs")];
            self.read(files.iter().find(|file| file.exists()).unwrap());
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            let names = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
            self.paths.push((self.current.clone(), names));
        }
        visit::visit_path(self, path);
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
}
