//! Refuses the settings and paths that a Windows node cannot have. No tag turns these checks off.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::plan::windows::SETUP_COMPLETE;
use nodebake_core::plan::{Action, ImagePath, Plan};

use crate::node::Node;
use crate::spec::Runtime;

/// Windows' `MAX_PATH`, less the drive and the final NUL.
const MAX_PATH: usize = 257;
const DEVICES: [&str; 6] = ["con", "prn", "aux", "nul", "conin$", "conout$"];
const NTFS_RESERVED: &[&str] = &[
    "$attrdef", "$badclus", "$bitmap", "$boot", "$extend", "$logfile", "$mft", "$mftmirr",
    "$secure", "$upcase", "$volume",
];

pub fn finish(node: &Node, plan: &mut Plan) -> Result<()> {
    if node.is_linux() {
        return Ok(());
    }
    settings(node)?;
    for action in plan.actions() {
        let Some(path) = action.claim() else { continue };
        let fault = match action {
            Action::Link { .. } => Some(format!(
                "{path} is a link, and `files` cannot create links on Windows; copy the file instead"
            )),
            _ => path_fault(path).map(|fault| format!("Windows forbids the path {path}: {fault}")),
        };
        if let Some(fault) = fault {
            let mut files = node.spec.files.iter();
            let index = files.rposition(|file| path.as_path().starts_with(file.path.0.as_path()));
            return Err(node.fault(&["files", &index.unwrap_or(0).to_string()], fault));
        }
    }
    unify_case(plan)
}

/// Refuses the values that Windows cannot take, of settings that do reach it.
fn settings(node: &Node) -> Result<()> {
    let spec = node.spec;
    let mut faults = Vec::new();
    if spec.runtime == Runtime::Crio {
        faults.push((vec!["runtime"], "use containerd or docker"));
    }
    for (name, login) in &spec.users {
        let stated = [
            ("passwordHash", login.password_hash.is_some()),
            ("shell", login.shell.is_some()),
            ("uid", login.uid.is_some()),
        ];
        for (key, is_set) in stated {
            if is_set {
                faults.push((vec!["users", name, key], "set it to null on this node"));
            }
        }
    }
    let links: Vec<_> = spec
        .network
        .iter()
        .flat_map(|network| network.links())
        .collect();
    if links
        .iter()
        .any(|link| link.bond.is_some() || link.vlan.is_some())
        || spec.network.iter().any(|network| network.manager.is_some())
    {
        faults.push((vec!["network"], "give it no `bond`, `vlan` or `manager`"));
    }
    if spec.proxy.iter().any(|proxy| proxy.has_password()) {
        faults.push((
            vec!["proxy"],
            "give it no password, as every user of Windows may read a service's variables",
        ));
    }
    let fault = |(keys, remedy): (Vec<&str>, &str)| {
        Err::<(), _>(node.fault(&keys, format!("this is for Linux nodes only; {remedy}")))
    };
    Faults::gather(faults.into_iter().map(fault)).map(drop)
}

/// Returns the cause and the remedy if Windows forbids the path.
fn path_fault(path: &ImagePath) -> Option<String> {
    if path.as_str().encode_utf16().count() > MAX_PATH {
        return Some(format!(
            "it is longer than {MAX_PATH} characters; shorten it"
        ));
    }
    path.names().enumerate().find_map(|(depth, name)| {
        let lower = name.to_lowercase();
        let stem = lower.split('.').next().unwrap_or_default().trim_end();
        let port = stem.strip_prefix("com").or(stem.strip_prefix("lpt"));
        let is_port = port
            .is_some_and(|number| number.chars().count() == 1 && "0123456789¹²³".contains(number));
        if name.contains('\\') {
            Some("a name cannot contain `\\`; put `/` between the names".into())
        } else if let Some(c) = name.chars().find(|c| "<>:\"|?*".contains(*c)) {
            Some(format!("a name cannot contain `{c}`; rename it"))
        } else if name.ends_with(['.', ' ']) {
            Some("a name cannot end in a dot or a space; rename it".into())
        } else if is_port || DEVICES.contains(&stem) {
            Some(format!("`{stem}` is the name of a device; rename it"))
        } else {
            let is_reserved = depth == 0 && NTFS_RESERVED.contains(&lower.as_str());
            is_reserved.then(|| format!("`{name}` belongs to NTFS itself; rename it"))
        }
    })
}

/// Gives each name the letter case that it first had, so that `/K` is not made beside `/k`.
pub fn unify_case(plan: &mut Plan) -> Result<()> {
    let mut spellings = HashMap::new();
    let mut unify_case = |path: &ImagePath| {
        ImagePath::new(path.names().fold(String::new(), |parent, name| {
            let path = format!("{parent}/{name}");
            spellings.entry(path.to_lowercase()).or_insert(path).clone()
        }))
    };
    unify_case(&ImagePath::new(SETUP_COMPLETE)?)?;
    for entry in &mut plan.entries {
        if let Action::Directory { path, .. } | Action::File { path, .. } = &mut entry.action {
            *path = unify_case(path)?;
        }
    }
    let mut directories = HashSet::new();
    plan.entries.retain(|entry| match &entry.action {
        Action::Directory { path, .. } => directories.insert(path.clone()),
        _ => true,
    });
    Ok(())
}
