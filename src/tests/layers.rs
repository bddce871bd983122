//! The crate's modules import each other in one direction only.

use std::path::Path;

fn source(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| source(&entry.unwrap().path())).collect();
    }
    std::fs::read_to_string(path).unwrap()
}

/// The first name of each path that starts at the crate's root, also in `crate::{a, b::c}`.
fn imports(text: &str) -> Vec<&str> {
    fn name(path: &str) -> Option<&str> {
        path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()
    }
    let paths = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group[..group.find(';').unwrap()].split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(name).collect()
}

#[test]
fn a_module_uses_only_those_in_earlier_groups_of_the_list() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let list = source(&root.join("lib.rs")).replace("\r\n", "\n");
    let mut modules = Vec::new();
    for (layer, group) in list.split("\n\n").enumerate() {
        let declared = group.lines().map(|line| line.trim_start_matches("pub "));
        let names = declared.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
        modules.extend(names.map(|name| (name, layer)));
    }
    let mut n_checked = 0;
    for &(module, layer) in modules.iter().filter(|(name, _)| *name != "tests") {
        let path = root.join(module);
        let text = source(&if path.is_dir() { path } else { path.with_extension("rs") });
        for import in imports(&text).into_iter().filter(|import| *import != module) {
            if let Some((_, other)) = modules.iter().find(|(name, _)| *name == import) {
                assert!(*other < layer, "`{module}` uses `{import}`, which is not below it");
                n_checked += 1;
            }
        }
    }
    assert!(n_checked > 100, "the imports were not found");
}
