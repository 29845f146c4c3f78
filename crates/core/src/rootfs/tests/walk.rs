use std::path::PathBuf;

use crate::rootfs::Walk;
use crate::rootfs::fixture::tree;

const TREE: &[&str] = &[
    "a/b/c = c",
    "a/b/up -> ..",
    "a/gone -> /nowhere",
    "a/out -> /z",
    "z/y = y",
];

fn paths(walk: Walk) -> String {
    let paths = walk.map(|visited| visited.unwrap().real.display().to_string());
    paths.collect::<Vec<_>>().join(" ")
}

fn tops(paths: &[&str]) -> Vec<PathBuf> {
    paths.iter().map(PathBuf::from).collect()
}

#[test]
fn a_directory_comes_before_what_it_holds_and_no_link_is_followed() {
    let (_dir, root) = tree(TREE);
    let walk = || Walk::new(&root, tops(&["/a", "/missing", "/z"]));
    assert_eq!(
        paths(walk()),
        "/a /a/b /a/b/c /a/b/up /a/gone /a/out /z /z/y"
    );
    assert_eq!(
        paths(walk().reversed()),
        "/z /z/y /a /a/out /a/gone /a/b /a/b/up /a/b/c"
    );
    assert_eq!(paths(walk().max_depth(1)), "/a /a/b /a/gone /a/out /z /z/y");
}

#[test]
fn below_starts_in_the_directory_that_a_path_leads_to() {
    let (_dir, root) = tree(TREE);
    assert_eq!(paths(Walk::below(&root, "/a/out").unwrap()), "/z/y");
    assert_eq!(paths(Walk::below(&root, "/z/y").unwrap()), "");
}

#[test]
fn followed_links_give_each_real_path_once() {
    let (_dir, root) = tree(TREE);
    let walk = Walk::new(&root, tops(&["/a", "/z"])).following_links();
    assert_eq!(paths(walk), "/a /a/b /a/b/c /z /z/y");
}
