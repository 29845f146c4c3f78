//! These tests cover downloaded archives: real ones, and those that must not be unpacked.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tar::EntryType;

use super::downloads::Site;
use crate::bake::sh;
use crate::cli::assert_has;
use crate::fetch::content::{gzip, header, tar};

const MAKE_ARCHIVES: &str = "
mkdir -p served tool-amd64/bin tool-amd64/doc/empty
echo program >tool-amd64/bin/tool; chmod 6777 tool-amd64/bin/tool
echo text >tool-amd64/doc/README; chmod 666 tool-amd64/doc/README
ln tool-amd64/bin/tool tool-amd64/bin/twin; ln -s tool tool-amd64/bin/alias
for suffix in tar tar.gz tar.xz tar.zst; do tar --owner=7 -caf served/a.$suffix ./tool-amd64; done
zip -qry served/a.zip tool-amd64
";

#[test(needs = [Tool("xz"), Tool("zstd"), Tool("zip")])]
fn each_kind_of_archive_is_unpacked_without_its_owners_and_special_modes() {
    let suffixes = ["tar", "tar.gz", "tar.xz", "tar.zst", "zip"];
    let items = suffixes.map(|suffix| {
        format!(
            "{{path: /opt/{suffix}, url: URL/a.{suffix}, unpack: true, stripComponents: 1}},
             {{path: /opt/one.{suffix}, url: URL/a.{suffix}, member: 'tool-{{arch}}/doc/README'}}"
        )
    });
    let site = Site::new(&items.join(", "));
    let project = &site.project;
    sh(project, MAKE_ARCHIVES);
    site.ok("render -o out");
    for suffix in suffixes {
        let path = |below| format!("out/opt/{suffix}/{below}");
        assert_eq!(project.read(&path("bin/twin")), "program\n");
        assert_eq!(site.mode(&path("bin/tool")), 0o755);
        assert_eq!(site.mode(&path("doc/README")), 0o644);
        assert_ne!(project.path(&path("bin/tool")).metadata().unwrap().uid(), 7);
        assert!(project.path(&path("doc/empty")).is_dir());
        let target = fs::read_link(project.path(&path("bin/alias"))).unwrap();
        assert_eq!(target, Path::new("tool"));
        assert_eq!(project.read(&format!("out/opt/one.{suffix}")), "text\n");
        assert_eq!(site.server.requests(&format!("a.{suffix}")).len(), 1);
    }
}

/// An archive of one entry without content, followed by the file `link/planted`.
fn with_special(kind: EntryType, target: &str) -> Vec<u8> {
    let mut special = header("link", 0);
    special.set_entry_type(kind);
    special.set_link_name_literal(target).unwrap();
    special.set_cksum();
    [special.as_bytes(), &tar(&[("link/planted", vec![1])])[..]].concat()
}

#[test]
fn an_unsafe_or_unfit_archive_is_refused_and_nothing_is_written() {
    let site = Site::new("");
    let project = &site.project;
    let outside = project.path("outside");
    fs::create_dir(&outside).unwrap();
    let file = |name: &str| tar(&[(name, vec![1; 2000])]);
    let mut huge = header("zeros", 1 << 40);
    huge.set_cksum();
    let unpack = "unpack: true";
    #[rustfmt::skip]
    let cases = [
        (file("../planted"), unpack, "leads outside the archive"),
        (file("/planted"), unpack, "leads outside the archive"),
        (with_special(EntryType::Symlink, outside.to_str().unwrap()), unpack, "one below a link"),
        (with_special(EntryType::Link, "absent"), unpack, "which is not a file before it"),
        (with_special(EntryType::Char, "x"), unpack, "is a device or a pipe"),
        (gzip(huge.as_bytes(), 6), unpack, "expands to more than 100 times its size"),
        (file("cut")[..1000].to_vec(), unpack, "the archive is damaged"),
        (b"<html>Sign in</html>".to_vec(), unpack, "this is not an archive"),
        (file("a"), "unpack: true, stripComponents: 1", "holds nothing to unpack"),
        (file("bin/tool"), "member: bin/tol", "did you mean `bin/tool`?"),
    ];
    for (index, (archive, keys, expected)) in cases.into_iter().enumerate() {
        project.write(&format!("served/{index}"), archive);
        site.set(&format!("{{path: /opt/a, url: URL/{index}, {keys}}}"));
        let outcome = site.run("render -o out");
        assert_eq!(outcome.code, Some(2), "{outcome}");
        assert_has(&outcome.stderr, &[expected]);
        assert!(!project.path("out").exists());
    }
    assert_eq!(sh(project, "find . -name planted"), "");

    project.write("served/clash", file("tool"));
    site.set("{path: /opt/a/tool, content: mine}, {path: /opt/a, url: URL/clash, unpack: true}");
    assert_has(
        &site.run("render -o out --tags files").stderr,
        &["the archive holds /opt/a/tool, which step `files` writes too"],
    );
}
