//! These tests cover the base's drop-ins and masks. The real systemd says which drop-ins count.

use std::collections::BTreeSet;

use regex::Regex;

use crate::cli::assert_has;
use crate::stock::Stock;
use crate::verify::findings;

/// Each drop-in has a condition that names its own path, and some hide others.
const DROP_INS: &str = r#"
for path in usr/lib/systemd/system/{service.d/{a,b,c},nodebake-.service.d/{b,d},nodebake-images.service.d/{d,e,f,.g}} \
    etc/systemd/system/{service.d/b,nodebake-.service.d/e,nodebake-images.service.d/0,node-.service.d/h} \
    etc/systemd/system.control/nodebake-images.service.d/c; do
    put $path.conf "[Unit]\nConditionPathExists=/$path.conf"
done
put etc/systemd/system/nodebake-images.service.d/1.conf '[Unit]\nConditionHost='
put etc/systemd/system/nodebake-images.service.d/i.conf '[Service]\nUser=root\n# ExecStart=/a\n[Install]\nType=a'
ln -s /dev/null etc/systemd/system/nodebake-images.service.d/f.conf
"#;

fn paths(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

#[test(needs = [Stock::NEEDS, Tool("systemd-analyze")])]
fn the_bake_and_verify_name_the_drop_ins_that_systemd_applies() {
    let stock = Stock::new(DROP_INS);
    let warned = stock.bake("w1", "", &[]);
    let dump = stock.sh(
        "SYSTEMD_LOG_LEVEL=debug systemd-analyze verify --root=$PWD/out nodebake-images.service 2>&1 |
            sed -n '/-> Unit nodebake-images.service:/,/-> Unit /p' || true",
    );
    let applied = paths(r"ConditionPathExists: (\S+)", &dump);
    assert_eq!(applied.len(), 5, "{dump}");
    let named = r"(/\S+\.conf):? sets \w+ for nodebake-images";
    assert_eq!(paths(named, &warned), applied, "{warned}");
    let found = findings(&stock.0, &["--no-spec", "out.raw"]);
    assert_eq!(paths(named, &found["drop-ins"]), applied);
}

#[test(needs = [Stock::NEEDS])]
fn the_static_kubelet_keeps_its_command_and_a_masked_runtime_is_reported() {
    let stock = Stock::new(
        r"dir=systemd/system/kubelet.service.d
        put usr/lib/$dir/10-kubeadm.conf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_KUBEADM_ARGS'
        put etc/$dir/20-own.conf '[Service]\nExecStart=\nExecStart=/opt/kubelet'
        put etc/$dir/30-limits.conf '[Service]\nLimitNOFILE=9000'; chmod 600 etc/$dir/30-limits.conf
        put run/$dir/40-gone-at-boot.conf '[Service]\nExecStart=\nExecStart=/bin/false'
        ln -s /dev/null etc/systemd/system/kubelet.service",
    );
    assert_eq!(stock.bake("w1", "", &[]), "");
    let found = findings(&stock.0, &["--no-spec", "out.raw"]);
    assert_eq!(found, Default::default());
    let drop_in = |name: &str| stock.text(&format!("/etc/systemd/system/kubelet.service.d/{name}"));
    for name in ["10-kubeadm.conf", "20-own.conf"] {
        assert!(drop_in(name).lines().all(|line| line.starts_with('#')));
    }
    assert_has(&drop_in("30-limits.conf"), &["LimitNOFILE"]);

    stock.change("ln -s /dev/null etc/systemd/system/containerd.service");
    assert_has(&stock.bake("w1", "", &[]), &["masks containerd"]);
}
