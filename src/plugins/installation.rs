//! Finds Nova's interpreter and its scheduler's modules by looking at files, so that no Python is started in vain.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

/// Where kolla-ansible and openstack-helm keep Nova's commands.
const USUAL_FOLDERS: [&str; 2] = ["/var/lib/kolla/venv/bin", "/var/lib/openstack/bin"];
/// openstack-ansible keeps a virtual environment for each release here.
const ANSIBLE_ENVIRONMENTS: &str = "/openstack/venvs";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installation {
    pub python: Option<PathBuf>,
    /// The folder of the package `nova.scheduler`.
    pub scheduler: Option<PathBuf>,
}

/// A file in one of Nova's packages of filters or weighers.
#[derive(Debug, PartialEq, Eq)]
pub struct Module {
    /// Such as `nova.scheduler.weights.ram`.
    pub path: String,
    /// The public classes that it seems to define or import. Nova's loader takes both.
    pub classes: Vec<String>,
}

impl Installation {
    /// Without `python`, the interpreter is that of `nova-manage`.
    pub fn find(python: Option<PathBuf>) -> Self {
        let python = python.or_else(|| command_folders().find_map(|folder| interpreter(&folder.join("nova-manage"))));
        let libraries = paths_in("PYTHONPATH").into_iter().chain(python.iter().flat_map(|python| libraries(python)));
        let scheduler = libraries.map(|folder| folder.join("nova/scheduler")).find(|it| it.join("weights").is_dir());
        Self { python, scheduler }
    }

    /// The modules in `filters` or `weights`, and in the folders below.
    pub fn modules(&self, package: &str) -> Vec<Module> {
        let package_path = format!("nova.scheduler.{package}");
        self.scheduler.iter().flat_map(|folder| modules(&folder.join(package), &package_path)).collect()
    }
}

fn command_folders() -> impl Iterator<Item = PathBuf> {
    let own = env::current_exe().ok().and_then(|binary| Some(binary.parent()?.to_owned()));
    let ansible = children(Path::new(ANSIBLE_ENVIRONMENTS), "nova-").into_iter().rev().map(|venv| venv.join("bin"));
    own.into_iter().chain(paths_in("PATH")).chain(USUAL_FOLDERS.map(PathBuf::from)).chain(ansible)
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter(|path| path.is_absolute()).collect()
}

/// The one that the script's first line names, or else the one beside it.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let text = fs::read_to_string(script).ok()?;
    let named = text.strip_prefix("#!").and_then(|line| line.split_whitespace().next()).map(PathBuf::from);
    let beside = || Some(script.canonicalize().ok()?.with_file_name("python3"));
    named.filter(|path| is_named(path, "python")).or_else(beside).filter(|python| python.exists())
}

/// The folders of packages that go with an interpreter, as virtual environments and distributions lay them out.
fn libraries(python: &Path) -> Vec<PathBuf> {
    let prefix = python.ancestors().nth(2).filter(|prefix| prefix.is_absolute());
    let roots = prefix.into_iter().flat_map(|prefix| ["local/lib", "lib", "lib64"].map(|folder| prefix.join(folder)));
    let versions = roots.flat_map(|root| children(&root, "python3"));
    versions.flat_map(|version| ["site-packages", "dist-packages"].map(|folder| version.join(folder))).collect()
}

/// The entries whose names begin so, sorted.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<PathBuf> = entries.filter(|path| is_named(path, start)).collect();
    paths.sort();
    paths
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
}

fn modules(folder: &Path, package: &str) -> Vec<Module> {
    let of_entry = |entry: PathBuf| {
        let name = entry.file_stem().unwrap_or_default().to_string_lossy();
        let path = format!("{package}.{name}");
        if entry.is_dir() && !entry.is_symlink() {
            modules(&entry, &path)
        } else if entry.extension().is_some_and(|it| it == "py") && name != "__init__" {
            vec![Module { path, classes: classes(&String::from_utf8_lossy(&fs::read(&entry).unwrap_or_default())) }]
        } else {
            Vec::new()
        }
    };
    children(folder, "").into_iter().flat_map(of_entry).collect()
}

fn classes(source: &str) -> Vec<String> {
    let of_line = |line: &str| {
        let defined = line.strip_prefix("class ").and_then(|rest| rest.split(['(', ':']).next());
        let imported = || line.strip_prefix("from ")?.split_once(" import ")?.1.split('#').next();
        let words = defined.or_else(imported).unwrap_or_default().split([' ', ',', '(', ')']);
        words.filter(|word| word.starts_with(char::is_uppercase)).map(String::from).collect::<Vec<_>>()
    };
    source.lines().flat_map(of_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(path: PathBuf, text: &str) -> PathBuf {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    #[test]
    fn a_script_leads_to_its_interpreter() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (named, beside) = (write(root.join("other/python3.12"), ""), write(root.join("bin/python3"), ""));
        for (line, expected) in [
            (format!("#!{} -s", named.display()), Some(&named)),
            (format!("#! {}", named.display()), Some(&named)),
            ("#!/usr/bin/env python3".into(), Some(&beside)),
            ("#!/bin/sh".into(), Some(&beside)),
            (format!("#!{}/gone/python", root.display()), None),
        ] {
            let script = write(root.join("bin/nova-manage"), &format!("{line}\nimport sys\n"));
            assert_eq!(interpreter(&script).as_ref(), expected, "{line}");
        }
    }

    #[test]
    fn classes_are_found_in_each_layout_and_in_folders_below() {
        for library in ["lib/python3.12/site-packages", "lib/python3/dist-packages", "lib64/python3.9/site-packages"] {
            let root = tempfile::tempdir().unwrap();
            let weights = root.path().join(library).join("nova/scheduler/weights");
            write(weights.join("__init__.py"), "class BaseHostWeigher:");
            write(weights.join("power.py.orig"), "class Old:");
            let source =
                "from nova import utils\r\nfrom acme import Heat, Noise  # Both\nclass _Base:\nclass Power(_Base):";
            write(weights.join("acme/power.py"), source);
            let (path, classes) = ("nova.scheduler.weights.acme.power".into(), ["Heat", "Noise", "Power"]);
            assert_eq!(
                Installation::find(Some(root.path().join("bin/python"))).modules("weights"),
                [Module { path, classes: classes.map(String::from).into() }]
            );
        }
    }
}
