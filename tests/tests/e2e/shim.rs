//! A little C that is preloaded into servers, to make the system under them fail.

use std::fs;
use std::path::Path;
use std::process::Command;

use picket_tests::{Host, scratch_folder};
use tempfile::TempDir;

/// It is steered through files in the folder that `$SHIM` names.
pub struct Shim(TempDir);

impl Shim {
    pub fn compile(code: &str) -> Self {
        let folder = scratch_folder();
        let (source, library) = (folder.path().join("shim.c"), folder.path().join("shim.so"));
        fs::write(&source, code).unwrap();
        let compiled = Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
        assert!(compiled.unwrap().success());
        Self(folder)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Any server that runs here has it.
    pub fn host(&self) -> Host {
        let folder = self.folder().display();
        let wrapper = vec!["env".into(), format!("LD_PRELOAD={folder}/shim.so"), format!("SHIM={folder}")];
        Host { wrapper, ..Host::default() }
    }

    pub fn set(&self, condition: &str, is_on: bool) {
        let path = self.folder().join(condition);
        if is_on { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }
}
