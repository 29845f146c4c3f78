//! nodebake checks each RPM itself, because dnf 5 checks nothing that it only downloads.

use super::{BUILDERS, PackageServer};
use crate::cli::{assert_has, with_settings};
use crate::fetch::site::online;
use crate::support::{Run, rehearsal};

/// `damaged` is signed, and then changed in its last byte. The index has its new checksum.
const SUSPECTS: &str = r#"
for name in good unsigned foreign damaged; do rpm_in suspects $name 1.0; done
cd site/suspects
sign_rpms ours good-* damaged-*; sign_rpms other foreign-*
printf x | dd of="$(echo damaged-*)" bs=1 conv=notrunc seek=$(($(stat -c %s damaged-*) - 1))
createrepo_c --quiet .
cd ../..; cat other.asc ours.asc >both.asc; gpg --export >both.gpg; cp ours.asc site"#;

/// The real dnf 4, behind those rules of dnf 5's command line and messages that differ from its own.
const DNF_5: &str = r#"#!/bin/bash
for word; do
    case $word in
    --destdir*) [ "$1" != install ] || { echo "Unknown argument \"$word\" for command \"install\"."; exit 2; } ;;
    --config=*) config=${word#*=} ;;
    --installroot=*) root=${word#*=} ;;
    esac
done
[ -d "$root/$(sed -n 's/^reposdir=//p' "$config")" ] || { echo 'No repositories were loaded from the installroot.'; exit 1; }
set -o pipefail
PATH=${PATH#*:} dnf "$@" --nogpgcheck 2>&1 |
    sed 's/^Error: Unable to find a match:/Failed to resolve the transaction:\nNo match for argument:/'
"#;

fn with_suspects() -> PackageServer {
    let site = PackageServer::rocky();
    site.signing(&format!("{BUILDERS}{SUSPECTS}"));
    site
}

fn request(site: &PackageServer, name: &str, key: &str) -> String {
    let url = site.server.url();
    format!("{{install: [{name}], repositories: [{{url: '{url}/suspects', key: {key}}}]}}")
}

#[test(tier = Bases, needs = [PackageServer::ROCKY_NEEDS])]
fn an_rpm_without_a_valid_signature_is_refused_although_dnf_downloads_it() {
    let site = with_suspects();
    assert_eq!(
        site.choose(&request(&site, "good", "ours.asc")),
        "good=1.0-1"
    );
    rehearsal::stop_before("the other packages and keys");
    for name in ["unsigned", "foreign", "damaged"] {
        let file = format!("{name}-1.0-1.x86_64.rpm");
        // The base's own repository has a package called `unsigned` too.
        let packages = request(&site, &format!("good, {name}"), "ours.asc").replacen(
            '{',
            "{baseRepositories: false, ",
            1,
        );
        site.assert_refused(&packages, &[&format!("valid signature on {file};")]);
        assert_eq!(site.server.requests(&file).len(), 1);
        let cached =
            format!("find .cache -type f -exec cmp -s site/suspects/{file} {{}} ';' -print");
        assert_eq!(site.stock.sh(&cached), "");
    }
    for keys in ["both.asc", "both.gpg"] {
        let chosen = site.choose(&request(&site, "good, foreign", keys));
        assert_eq!(chosen, "foreign=1.0-1 good=1.0-1");
    }
    let url = site.server.url();
    let repo = format!("[suspects]\nbaseurl={url}/suspects\ngpgkey={url}/ours.asc\n");
    site.stock.0.write("web.repo", repo);
    let by_url = "{install: [good], baseRepositories: false, repositories: [{file: web.repo}]}";
    assert_eq!(site.choose(by_url), "good=1.0-1");
    site.assert_refused(&by_url.replace("good", "foreign"), &["valid signature"]);
}

#[test(tier = Bases, needs = [PackageServer::ROCKY_NEEDS])]
fn packages_are_chosen_and_checked_under_the_rules_of_dnf_5() {
    let site = with_suspects();
    let project = &site.stock.0;
    project.write("five/dnf", DNF_5);
    site.stock.sh("chmod +x five/dnf");
    rehearsal::stop_before("choosing the packages");
    let path = format!(
        "{}:{}",
        project.path("five").display(),
        std::env::var("PATH").unwrap()
    );
    for (name, code, words) in [
        ("good", 0, "1 packages"),
        ("foreign", 2, "valid signature on foreign-1.0-1"),
        ("goood", 2, "nearest names are good"),
    ] {
        let setting = format!("defaults.osPackages={}", request(&site, name, "ours.asc"));
        let settings = [setting.as_str()];
        let words_of_fetch = with_settings(&["fetch", "--update", "--base", "base.raw"], &settings);
        let outcome = online(project, &words_of_fetch)
            .env("PATH", &path)
            .outcome();
        assert_eq!(outcome.code, Some(code), "{outcome}");
        assert_has(&outcome.to_string(), &[words]);
    }
}
