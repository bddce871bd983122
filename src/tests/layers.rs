//! The crate's modules import each other in one direction only.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// A module or an item, by its names from the crate's root.
type Names = Vec<String>;

/// Adds each path of the tree at the start of `text`, as in `a::{b, c::d}`. Returns what follows.
fn expand<'a>(mut path: Names, text: &'a str, paths: &mut Vec<Names>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = expand(path.clone(), rest, paths);
            let (end, after) = rest.split_at(rest.find([',', '}']).unwrap()).1.split_at(1);
            rest = after;
            if end == "}" {
                return rest;
            }
        }
    }
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    match &text[..text.len() - rest.len()] {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        name => path.push(name.to_string()),
    }
    if let Some(rest) = rest.strip_prefix("::") {
        return expand(path, rest, paths);
    }
    paths.push(path);
    rest
}

/// For each path that starts with `crate::` or `super::`, its file's module and where it leads.
fn imports(source: &Path, module: Names) -> Vec<(Names, Names)> {
    if source.is_dir() {
        let entries = source.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let of_entry = |entry: PathBuf| {
            let name = entry.file_stem().unwrap().to_str().unwrap().to_string();
            let own = (name != "mod").then_some(name);
            imports(&entry, module.iter().cloned().chain(own).collect())
        };
        return entries.flat_map(of_entry).collect();
    }
    let (text, mut paths) = (std::fs::read_to_string(source).unwrap(), Vec::new());
    let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n");
    let starts = ["crate::", "super::"].iter().flat_map(|word| code.match_indices(word));
    for (start, _) in starts.filter(|&(start, _)| !code[..start].ends_with("::")) {
        expand(module.clone(), &code[start..], &mut paths);
    }
    paths.into_iter().map(|path| (module.clone(), path)).collect()
}

#[test]
fn a_module_uses_only_those_in_earlier_groups_of_the_list() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let list = std::fs::read_to_string(root.join("lib.rs")).unwrap().replace("\r\n", "\n");
    let mut modules = Vec::new();
    for (layer, group) in list.split("\n\n").enumerate() {
        let declared = group.lines().map(|line| line.trim_start_matches("pub "));
        let names = declared.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
        modules.extend(names.map(|name| (name, layer)));
    }
    let layer = |name: &str| modules.iter().find(|own| own.0 == name).map(|own| own.1);
    let mut n_checked = 0;
    for (file, path) in imports(&root, Names::new()) {
        let (module, import) = (&file[0], &path[0]);
        if let (Some(own), Some(other)) = (layer(module), layer(import))
            && module != import
            && module != "tests"
        {
            assert!(other < own, "`{module}` uses `{import}`, which is not below it");
            n_checked += 1;
        }
    }
    assert!(n_checked > 100, "the imports were not found");
}

/// A subfolder counts as one file. A folder's `mod.rs`, with all that it exports, is exempt.
#[test]
fn the_files_of_a_folder_import_each_other_in_no_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let between_siblings = |(file, path): (Names, Names)| {
        let fork = file.iter().zip(&path).position(|(a, b)| a != b)?;
        Some((file[..=fork].join("::"), path[..=fork].join("::")))
    };
    let mut uses: BTreeSet<_> =
        imports(&root, Names::new()).into_iter().filter_map(between_siblings).collect();
    assert!(uses.iter().filter(|(file, _)| file.contains("::")).count() > 100, "too few imports");
    // A file on a circle both uses another and is used.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = uses.iter().cloned().unzip();
        if users == used {
            break;
        }
        uses.retain(|(file, import)| used.contains(file) && users.contains(import));
    }
    let lines: Vec<_> = uses.iter().map(|(file, import)| format!("{file} uses {import}")).collect();
    assert!(lines.is_empty(), "these imports form circles:\n{}", lines.join("\n"));
}
