//! These tests run `nodebake-site` on the base, to check the users, trusted CAs and proxy
//! settings that it applies.

use serde_json::json;

use super::{KEY, new_ca};
use crate::bake::sh;
use crate::boot::roots;
use crate::cli::assert_has;
use crate::init_systems::guest::{Guest, project};

const HASH: &str = "$6$salt$IxDD3jeSOb5eB1CX5LBsqZFVkJdido3OUILO5Ifz5iwMuTS4XMS130MTSuDDl3aCI6WouIL9AjRbLCelDCy.g.";

/// The name that [`project`] gives to the node under test.
const NODE: &str = "n";

/// Renders the node again and unpacks the files over the guest, as an update would.
/// tar deletes nothing, so the old files of users, kernel arguments and CAs are removed first.
pub fn rerender(guest: &Guest) {
    guest.0.ok(&[
        "render",
        "-n",
        NODE,
        "--skip-tags=artifacts",
        "--force",
        "-o",
        "overlay.tar",
    ]);
    sh(
        &guest.0,
        "rm -rf root/etc/nodebake/users root/etc/nodebake/kernel-args root/usr/local/share/ca-certificates/*; tar -xf overlay.tar --keep-directory-symlink -C root",
    );
}

#[test(needs = [Guest::NEEDS])]
fn users_come_change_and_go_beside_those_of_the_base() {
    let users = json!({
        "ops": {"sshKeys": KEY, "sudo": true, "groups": ["adm", "on-call"], "uid": 2000, "passwordHash": HASH},
        "debian": {"sshKeys": [format!("from=\"10.*\" {KEY}")], "shell": "/bin/sh"},
    });
    let guest = Guest::new(json!({"address": "10.77.0.21", "users": users}));
    // The base already has the user `debian`, with the password hash `kept` and the SSH key
    // `theirs`. Both must survive.
    guest.succeeds("useradd -m -p kept debian; su debian -c 'mkdir ~/.ssh; printf theirs >~/.ssh/authorized_keys'; mkdir -p /etc/ssh; echo 'UsePAM yes' >/etc/ssh/sshd_config");
    let apply_and_show = "nodebake-site >&2; id ops; grep -E '^(ops|debian):' /etc/shadow /etc/passwd; tail -n 9 /home/*/.ssh/* /etc/ssh/sshd_config; stat -c '%U %a' /home/ops/.ssh/*";
    let first = guest.succeeds(apply_and_show);
    assert_has(
        &first,
        &[
            "uid=2000(ops)",
            "(adm)",
            "(on-call)",
            &format!("ops:{HASH}:"),
            "debian:kept:",
            "/home/ops:/bin/bash",
            "theirs\nfrom=\"10.*\" ssh-ed25519",
            "ops 600",
            "PasswordAuthentication no\nUsePAM",
        ],
    );
    // A second run changes nothing.
    assert_eq!(guest.succeeds(apply_and_show), first);
    // No world-readable file holds the password hash. The pattern is a piece of `HASH`.
    assert!(
        !guest
            .succeeds("grep -rlF 'IxDD3jeSOb5' /etc /var /usr/local/bin | xargs stat -c %a")
            .contains("644")
    );

    roots::amend(&guest.0, |spec| {
        spec["nodes"][NODE]["users"] = json!({"ops": {"groups": ["adm"]}})
    });
    rerender(&guest);
    let second = guest.succeeds(apply_and_show);
    assert_has(&second, &["(adm)", "ops:*:", "debian:kept:", "theirs"]);
    assert!(
        !second.contains("on-call") && !second.contains("ssh-ed25519"),
        "{second}"
    );

    // A user who leaves the spec is expired, not deleted. The base's own user stays active.
    guest.succeeds("rm /etc/nodebake/users/ops; nodebake-site; chage -l ops | grep 'Account expires.*1970'; chage -l debian | grep 'Account expires.*never'");
}

#[test(needs = [Guest::NEEDS])]
fn keys_are_not_written_through_a_symlinked_ssh_directory() {
    let guest = Guest::new(
        json!({"address": "10.77.0.21", "users": {"a": {"sshKeys": KEY}, "b": {"sshKeys": KEY}}}),
    );
    guest.succeeds("useradd -m a; mkdir -p /root/.ssh; ln -s /root/.ssh /home/a/.ssh");
    assert_eq!(guest.shell("nodebake-site").code, Some(1));
    assert_eq!(
        guest.succeeds("ls /root/.ssh /home/b/.ssh"),
        "/home/b/.ssh:\nauthorized_keys\n\n/root/.ssh:\n"
    );
}

#[test(needs = [Guest::NEEDS])]
fn cas_in_any_form_are_trusted_until_they_leave_the_spec() {
    let project = project(json!({"address": "10.77.0.21", "trustedCas": ["bundle.pem", "c.cer"]}));
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| new_ca(&project, name));
    // bundle.pem is as Windows might save it, in UTF-16 with CRLF, and holds a stray private key.
    // c.cer is in DER form.
    sh(
        &project,
        "cat a.pem a.key b.pem | sed 's/$/\\r/' | iconv -t UTF-16 >bundle.pem; openssl x509 -in c.pem -outform der -out c.cer",
    );
    let guest = Guest::of(project);
    sh(
        &guest.0,
        "cp a.pem b.pem c.pem root/; ! grep -r 'PRIVATE KEY' root/usr/local/share",
    );
    let trusted = "nodebake-site >&2; for it in a b c; do if openssl verify -no-CApath -no-CAstore -CAfile /etc/ssl/certs/ca-certificates.crt /$it.pem >&2; then printf $it; fi; done";
    assert_eq!(guest.succeeds(trusted), "abc");
    roots::amend(&guest.0, |spec| {
        spec["nodes"][NODE]["trustedCas"] = json!("c.cer")
    });
    rerender(&guest);
    assert_eq!(guest.succeeds(trusted), "c");
}

#[test(needs = [Guest::NEEDS])]
fn apt_and_dnf_get_the_proxy_and_only_root_its_password() {
    let proxy = json!({"https": "http://me:hunter%402$x@proxy.example.org:3128", "noProxy": ["repo.example.org", ".example.net"]});
    let guest = Guest::new(json!({"address": "10.77.0.21", "proxy": proxy}));
    let url = proxy["https"].as_str().unwrap();
    assert_has(
        &guest.succeeds("apt-config dump"),
        &[
            &format!("Acquire::https::Proxy \"{url}\""),
            "Proxy::repo.example.org \"DIRECT\"",
        ],
    );
    // 10.77.0.11 is the control plane that `project` adds. 10.233.0.0/17 is the default service and
    // pod subnets, merged.
    assert_eq!(
        guest.succeeds(". /etc/nodebake/proxy.env; echo \"$HTTPS_PROXY $no_proxy\""),
        format!(
            "{url} localhost,127.0.0.0/8,::1,169.254.0.0/16,10.77.0.11,10.77.0.21,10.233.0.0/17,.cluster.local,.svc,{NODE},repo.example.org,.example.net\n"
        )
    );
    roots::amend(&guest.0, |spec| {
        spec["nodes"][NODE]["osFamily"] = json!("redhat")
    });
    rerender(&guest);
    // The second run must not add the proxy again.
    let after_two_runs = guest.succeeds("mkdir /etc/dnf; printf '[main]\\nbest=1\\n' >/etc/dnf/dnf.conf; nodebake-site; nodebake-site; cat /etc/dnf/dnf.conf");
    assert_eq!(
        after_two_runs,
        format!("[main]\n# nodebake\nproxy={url}\nbest=1\n")
    );
    assert_eq!(
        guest
            .succeeds("grep -rl hunter /etc /usr/local/bin/nodebake* | xargs stat -c %a | sort -u"),
        "600\n"
    );
    assert_eq!(
        guest.succeeds("rm /etc/nodebake/dnf-proxy; nodebake-site; cat /etc/dnf/dnf.conf"),
        "[main]\nbest=1\n"
    );
}
