//! Checks that the machine will boot as the intended node.

use std::net::IpAddr;

use nodebake_core::facts::units::{self, UnitFile};
use nodebake_core::rootfs::fstab;

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};

pub const CHECKS: &[Check] = &[
    Check {
        name: "never-booted",
        severity: Severity::Warning,
        summary: "The disk has not been booted. On a booted disk, the `spec` check ignores what a boot recreates, such as logs and host keys",
        remedy: "Clone and upload only the image that was baked. `nodebake inspect` shows how this disk's boot went",
        run: never_booted,
    },
    Check {
        name: "runtime-service",
        severity: Severity::Error,
        summary: "The kubelet's container runtime is not masked",
        remedy: "Unmask the runtime's service",
        run: runtime,
    },
    Check {
        name: "mounts",
        severity: Severity::Warning,
        summary: "/etc/fstab needs no other disk to boot",
        remedy: "Add `nofail` to the line or remove it, unless every machine has that disk",
        run: mounts,
    },
    Check {
        name: "node-address",
        severity: Severity::Warning,
        summary: "Where all interfaces have static addresses, the kubelet's `--node-ip` is one of them",
        remedy: "Give an interface that address, or correct the node's `address`",
        run: address,
    },
    Check {
        name: "node-name",
        severity: Severity::Error,
        summary: "The node's name matches its kubelet's certificate",
        remedy: "Put the name back, or bake the node under its new name",
        run: name,
    },
];

const NETWORK_SETTINGS: [&str; 6] = [
    "/etc/systemd/network",
    "/etc/netplan",
    "/etc/NetworkManager/system-connections",
    "/etc/network",
    "/etc/network/interfaces.d",
    "/etc/sysconfig/network-scripts",
];

fn never_booted(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    Ok(Vec::from_iter(
        survey
            .is_booted()?
            .then(|| Finding::new("the disk", "has been booted")),
    ))
}

fn runtime(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let endpoint = survey
        .kubelet()?
        .text("container-runtime-endpoint", "/containerRuntimeEndpoint");
    let name = ["containerd", "crio", "docker"].into_iter().find(|name| {
        endpoint
            .as_ref()
            .is_some_and(|endpoint| endpoint.contains(name))
    });
    let name = name
        .or(survey.containerd().is_ok().then_some("containerd"))
        .ok_or(NotRun::skip("the runtime is not known"))?;
    Ok(match units::find(survey.fs, &format!("{name}.service"))? {
        UnitFile::Masked(path) => vec![Finding::new(
            path,
            format!("masks {name}, so no pod starts"),
        )],
        UnitFile::Absent | UnitFile::Present(_) => Vec::new(),
    })
}

fn mounts(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let absent = survey
        .absent_mounts
        .as_ref()
        .ok_or(NotRun::skip("this is not a disk"))?;
    let mut findings = Vec::new();
    for (number, text) in (1..).zip(survey.fs.text("/etc/fstab")?.unwrap_or_default().lines()) {
        let device = text
            .split_whitespace()
            .next()
            .filter(|device| device.starts_with("/dev/") || device.contains('='));
        let Some((line, device)) = fstab::Line::parse(text).zip(device) else {
            continue;
        };
        let is_optional = line
            .options
            .iter()
            .any(|option| ["nofail", "_netdev", "x-systemd.automount"].contains(&&**option));
        if line.is_used_at_boot()
            && !is_optional
            && absent.contains(&survey.fs.resolve(&line.target)?)
        {
            findings.push(Finding::new(
                format!("/etc/fstab:{number}"),
                format!("the boot stops without {device}, which is not on this disk"),
            ));
        }
    }
    Ok(findings)
}

fn address(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let addresses = |text: &str| -> Vec<IpAddr> {
        let words = text.split(|c: char| !c.is_ascii_hexdigit() && !".:".contains(c));
        words.filter_map(|word| word.parse().ok()).collect()
    };
    let mut own = addresses(survey.kubelet()?.flag("node-ip").unwrap_or_default());
    own.retain(|address| !address.is_unspecified());
    let mut settings = String::new();
    for dir in NETWORK_SETTINGS {
        for file in survey.fs.entries(dir)? {
            let text = survey.fs.text(file)?.unwrap_or_default().to_lowercase();
            settings.extend(
                text.lines()
                    .filter(|line| !line.trim_start().starts_with('#'))
                    .flat_map(|line| [line, "\n"]),
            );
        }
    }
    let is_on = |line: &str| {
        line.contains("dhcp")
            && !["no", "false", "none"]
                .iter()
                .any(|off| line.trim_end().ends_with(off))
    };
    let stated = addresses(&settings);
    if own.is_empty() || stated.iter().all(IpAddr::is_loopback) || settings.lines().any(is_on) {
        return Err(NotRun::skip(
            "the node or its interfaces get their addresses at boot",
        ));
    }
    let lacking = own.iter().filter(|address| !stated.contains(address));
    Ok(lacking
        .map(|address| Finding::new("--node-ip", format!("no interface is given {address}")))
        .collect())
}

fn name(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let certificates = &survey.credentials()?.certificates;
    let certified: Vec<_> = certificates
        .iter()
        .filter_map(|certificate| certificate.user.strip_prefix("system:node:"))
        .collect();
    let wanted = certified
        .first()
        .ok_or(NotRun::skip("the kubelet has no certificate yet"))?;
    let flag = survey.kubelet()?.flag("hostname-override");
    let host = survey.fs.text("/etc/hostname")?;
    // /etc/hostname may differ from `--hostname-override` on purpose, unless nodebake wrote it.
    let is_ours = survey
        .record()?
        .is_some_and(|record| record.files.contains_key("/etc/hostname"));
    let host = host
        .as_deref()
        .map(str::trim)
        .filter(|host| !host.is_empty() && (flag.is_none() || is_ours));
    let fits = |name: &str| {
        certified
            .iter()
            .any(|user| user.eq_ignore_ascii_case(name) || user.split('.').next() == Some(name))
    };
    let names = [
        ("--hostname-override", flag.filter(|name| !name.is_empty())),
        ("/etc/hostname", host),
    ];
    let unlike = names
        .into_iter()
        .filter_map(|(place, name)| Some((place, name.filter(|name| !fits(name))?)));
    Ok(unlike
        .map(|(place, name)| {
            Finding::new(
                place,
                format!("says {name}, but the kubelet's certificate is for {wanted}"),
            )
        })
        .collect())
}
