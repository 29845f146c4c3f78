use std::os::unix::fs::MetadataExt;

use super::{apply_all, gives, refuses};
use crate::plan::Action;
use crate::rootfs::fixture::*;

#[test]
fn an_account_joins_each_file_which_keeps_its_mode() {
    gives(
        &[
            "etc/passwd = root:x:0:0::/root:/bin/sh",
            "etc/group = root:x:0:\n",
            "etc/shadow 640 = root:*:1::::::\n",
            "etc/gshadow 600 = root:*::\n",
        ],
        vec![kube()],
        &[
            "etc/passwd = root:x:0:0::/root:/bin/sh\nkube:x:144:144::/:/sbin/nologin\n",
            "etc/group = root:x:0:\nkube:x:144:\n",
            "etc/shadow 640 = root:*:1::::::\nkube:!*:::::::\n",
            "etc/gshadow 600 = root:*::\nkube:!*::\n",
        ],
    );
}

#[test]
fn the_same_account_is_left_as_the_base_has_it() {
    let base = [
        "etc/group = kube:x:144:ops\n",
        "etc/passwd = kube:x:144:144:Own:/home/k:/bin/sh\n",
    ];
    gives(&base, vec![kube()], &base);
}

#[test]
fn bytes_that_are_not_utf8_are_kept() {
    let (dir, mut root) = tree(&["etc/"]);
    let line = b"rene:x:1000:1000:Ren\xe9:/home/rene:/bin/sh\n";
    std::fs::write(dir.path().join("etc/passwd"), line).unwrap();
    apply_all(&mut root, &plan([kube()])).unwrap();
    assert!(
        std::fs::read(dir.path().join("etc/passwd"))
            .unwrap()
            .starts_with(line)
    );
}

#[test]
fn a_clash_names_the_file_and_the_other_party() {
    for (base, words) in [
        (
            "etc/passwd = ntp:x:144:9::/:\n",
            "/etc/passwd in the base gives the uid 144 to `ntp`",
        ),
        (
            "etc/passwd = kube:x:999:144::/:\n",
            "gives `kube` the uid 999, not 144",
        ),
        (
            "etc/passwd = kube:x:144:9::/:\n",
            "gives `kube` the gid 9, not 144",
        ),
        (
            "etc/group = ntp:x:144:\n",
            "/etc/group in the base gives the gid 144 to `ntp`",
        ),
        (
            "etc/group = kube:x:999:\n",
            "gives `kube` the gid 999, not 144",
        ),
    ] {
        refuses(&[base], vec![file("/a", ""), kube()], words);
    }
}

#[test]
fn the_build_user_goes_with_keys_and_sudo_rules() {
    let (dir, mut root) = tree(&[
        "etc/group = sudo:x:27:builder,ops\nbuilder:x:1000:\n",
        "etc/gshadow = sudo:*:builder:ops,builder\nbuilder:!::\n",
        "etc/shadow = builder:hash:::\nbuilder2:hash:::\n",
        "etc/shadow- = builder:old:::\n",
        "etc/subuid = builder:100000:65536\n",
        "etc/sudoers = Defaults:builder !requiretty\nUser_Alias B = builder\nops, builder ALL=(ALL) \\\n  ALL\n%builder ALL=ALL, \\\n  /bin/x\nbuilder2 ALL=(builder) ALL\n",
        "etc/sudoers.d/90-cloud-init-users = # Created by cloud-init\n\nbuilder ALL=(ALL) NOPASSWD:ALL\n",
        "etc/sudoers.d/README = # builder is not here\n",
        "home/builder/.ssh/authorized_keys = key",
        "var/spool/cron/crontabs/builder = job",
    ]);
    let home = dir.path().join("home/builder");
    // Only root may do this; anyone else owns the home already.
    let _ = std::os::unix::fs::chown(&home, Some(1000), None);
    let uid = home.metadata().unwrap().uid();
    let passwd = format!("builder:x:{uid}:1000::/home/builder:/bin/sh\nbuilder2:x:5:5::/:\n");
    std::fs::write(dir.path().join("etc/passwd"), passwd).unwrap();
    for _ in 0..2 {
        apply_all(&mut root, &plan([Action::RemoveAccount("builder".into())])).unwrap();
        let mut left = listing(&root);
        assert!(left.remove(2).ends_with(" = builder2:x:5:5::/:\n"));
        assert_eq!(
            left,
            [
                "etc/group = sudo:x:27:ops\n",
                "etc/gshadow = sudo:*::ops\n",
                "etc/shadow = builder2:hash:::\n",
                "etc/shadow- = ",
                "etc/subuid = ",
                "etc/sudoers = User_Alias B = !ALL\nops ALL=(ALL) \\\n  ALL\nbuilder2 ALL=(builder) ALL\n",
                "etc/sudoers.d/README = # builder is not here\n",
                "home/",
                "var/spool/cron/crontabs/",
            ]
        );
    }
}

#[test]
fn root_stays_and_so_does_a_home_that_is_not_the_users_own() {
    let remove = |name: &str| vec![Action::RemoveAccount(name.into())];
    refuses(
        &["etc/passwd = toor:x:0:0::/root:\n"],
        remove("toor"),
        "has the uid 0",
    );
    refuses(&[], remove("../x"), "not a user name");
    gives(
        &["etc/passwd = svc:x:64999:5::/var:\n", "var/x = kept"],
        remove("svc"),
        &["etc/passwd = ", "var/x = kept"],
    );
}
