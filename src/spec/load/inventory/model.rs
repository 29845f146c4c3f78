//! Hosts and groups, and the order in which Ansible lays their variables over each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::document::{Origin, Tree};
use nodebake_core::error::refuse;

use super::pattern::{self, MAX_HOSTS};

/// How every file and value that ansible-vault has encrypted begins.
pub const VAULT_PREFIX: &str = "$ANSIBLE_VAULT;";

const MAX_GROUPS: usize = 2_000;
const MAX_CHILDREN: usize = 20_000;
const MAX_GROUP_DEPTH: usize = 32;
/// Each time a host is listed in a group, or is reached through one, counts.
const MAX_MEMBERSHIPS: usize = 500_000;

pub const ALL: &str = "all";
pub const UNGROUPED: &str = "ungrouped";
pub const CONTROL_PLANE: &str = "kube_control_plane";
pub const WORKERS: &str = "kube_node";
const CLUSTER: &str = "k8s_cluster";

pub type Name = Arc<str>;
pub type Vars = BTreeMap<String, Tree>;

#[derive(Debug, Default)]
pub struct Inventory {
    pub origin: Origin,
    pub hosts: BTreeMap<Name, Host>,
    pub groups: BTreeMap<Name, Group>,
    memberships: usize,
    children: usize,
}

#[derive(Debug, Default)]
pub struct Host {
    pub origin: Origin,
    /// The host's variables, lowest precedence first. [`Inventory::inherit`] adds those of its
    /// groups.
    pub layers: Vec<Arc<Vars>>,
    /// The groups that list the host. [`Inventory::inherit`] adds their ancestors.
    pub groups: BTreeSet<Name>,
}

#[derive(Debug, Default)]
pub struct Group {
    pub origin: Origin,
    /// The variables from `group_vars`.
    pub file_vars: Arc<Vars>,
    vars: Arc<Vars>,
    hosts: Vec<Name>,
    children: Vec<Name>,
    parents: BTreeSet<Name>,
    position: usize,
    depth: usize,
    priority: i64,
}

impl Host {
    pub fn variable(&self, name: &str) -> Option<&Tree> {
        self.layers.iter().rev().find_map(|vars| vars.get(name))
    }
}

impl Inventory {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            ..Self::default()
        }
    }

    /// The group of this name, made if it is new.
    pub fn group(&mut self, name: &str, origin: &Origin) -> Result<&mut Group> {
        let position = self.groups.len();
        let count = position + usize::from(!self.groups.contains_key(name));
        origin.check_limit(count, MAX_GROUPS, "there are more groups")?;
        Ok(self.groups.entry(name.into()).or_insert_with(|| Group {
            origin: origin.clone(),
            position,
            priority: 1,
            ..Group::default()
        }))
    }

    pub fn add_child(&mut self, parent: &str, child: &str, origin: &Origin) -> Result<()> {
        self.children += 1;
        origin.check_limit(self.children, MAX_CHILDREN, "groups have more children")?;
        if self.group(child, origin)?.parents.insert(parent.into()) {
            self.group(parent, origin)?.children.push(child.into());
        }
        Ok(())
    }

    pub fn set_group_variable(&mut self, group: &str, name: &str, value: Tree) -> Result<()> {
        let group = self.group(group, &value.origin)?;
        if name != "ansible_group_priority" {
            Arc::make_mut(&mut group.vars).insert(name.to_owned(), value);
        } else if let Some(priority) = value.text().and_then(|text| text.parse().ok()) {
            group.priority = priority;
        } else {
            refuse!("{}: {name}: expected a whole number", value.origin);
        }
        Ok(())
    }

    pub fn add_hosts(&mut self, group: &str, hosts: &str, vars: Vars, at: &Origin) -> Result<()> {
        let group = Name::from(group);
        let vars = Arc::new(vars);
        for name in pattern::expand(hosts, at)? {
            let name = Name::from(name);
            count_membership(&mut self.memberships, at)?;
            let host = self.hosts.entry(name.clone()).or_insert_with(|| Host {
                origin: at.clone(),
                ..Host::default()
            });
            if !vars.is_empty() {
                host.layers.push(vars.clone());
            }
            at.check_limit(self.hosts.len(), MAX_HOSTS, "there are more hosts")?;
            self.add_to_group(&name, &group, at)?;
        }
        Ok(())
    }

    fn add_to_group(&mut self, name: &Name, group: &Name, origin: &Origin) -> Result<()> {
        if let Some(host) = self.hosts.get_mut(name)
            && host.groups.insert(group.clone())
        {
            self.group(group, origin)?.hosts.push(name.clone());
        }
        Ok(())
    }

    /// A group's hosts in Ansible's order: its own, then its children's, level by level.
    pub fn members(&self, group: &str) -> Vec<Name> {
        let mut members = Vec::new();
        let mut hosts = BTreeSet::new();
        let mut groups = BTreeSet::new();
        let mut queue = VecDeque::from([group]);
        while let Some(group) = queue.pop_front().and_then(|name| self.groups.get(name)) {
            members.extend(
                group
                    .hosts
                    .iter()
                    .filter(|host| hosts.insert(*host))
                    .cloned(),
            );
            let children = group.children.iter().filter(|child| groups.insert(*child));
            queue.extend(children.map(AsRef::as_ref));
        }
        members
    }

    /// Adds the groups that Ansible and kubespray imply, and puts every group below `all`.
    pub fn complete(&mut self) -> Result<()> {
        let origin = self.origin.clone();
        for (from, to) in self.aliases() {
            self.copy_members(&from, to)?;
        }
        for from in [CONTROL_PLANE, WORKERS] {
            self.copy_members(from, CLUSTER)?;
        }
        self.group(UNGROUPED, &origin)?.hosts.clear();
        let mut ungrouped = Vec::new();
        for (name, host) in &mut self.hosts {
            host.groups.remove(UNGROUPED);
            if host.groups.iter().all(|group| &**group == ALL) {
                ungrouped.push(name.clone());
            }
        }
        for name in ungrouped {
            self.add_to_group(&name, &UNGROUPED.into(), &origin)?;
        }
        let mut roots: Vec<_> = self
            .groups
            .iter()
            .filter(|(name, group)| group.parents.is_empty() && &***name != ALL)
            .map(|(name, group)| (&**name != UNGROUPED, group.position, name.clone()))
            .collect();
        roots.sort();
        for (_, _, name) in roots {
            self.add_child(ALL, &name, &origin)?;
        }
        self.measure_depths()
    }

    /// Older and other spellings of the groups that give roles.
    fn aliases(&self) -> Vec<(Name, &'static str)> {
        let alias = |name: &Name| match name.to_lowercase().replace('-', "_").as_str() {
            "kube_master" | CONTROL_PLANE => Some((name.clone(), CONTROL_PLANE)),
            WORKERS => Some((name.clone(), WORKERS)),
            "etcd" => Some((name.clone(), "etcd")),
            _ => None,
        };
        self.groups.keys().filter_map(alias).collect()
    }

    fn copy_members(&mut self, from: &str, to: &str) -> Result<()> {
        let Some(origin) = self.groups.get(from).map(|group| group.origin.clone()) else {
            return Ok(());
        };
        let present: BTreeSet<_> = self.members(to).into_iter().collect();
        let to = Name::from(to);
        let mut absent = self.members(from);
        absent.retain(|host| !present.contains(host));
        absent
            .iter()
            .try_for_each(|host| self.add_to_group(host, &to, &origin))
    }

    /// A group's depth is its longest path from `all`. One that no path reaches is in a loop.
    fn measure_depths(&mut self) -> Result<()> {
        let mut waiting: BTreeMap<_, _> = self
            .groups
            .iter()
            .map(|(name, group)| (name.clone(), group.parents.len()))
            .collect();
        for depth in 0.. {
            let ready: Vec<_> = waiting
                .iter()
                .filter(|(_, parents)| **parents == 0)
                .map(|(name, _)| name.clone())
                .collect();
            if ready.is_empty() {
                break;
            }
            for name in ready {
                waiting.remove(&name);
                let Some(group) = self.groups.get_mut(&name) else {
                    continue;
                };
                let excess = format!("the group `{name}` is nested deeper");
                group.origin.check_limit(depth, MAX_GROUP_DEPTH, &excess)?;
                group.depth = depth;
                for child in &group.children {
                    waiting.entry(child.clone()).and_modify(|left| *left -= 1);
                }
            }
        }
        // Climbing from any group that is left leads into the loop itself.
        let above = |name: &&Name| {
            let parents = &self.groups.get(*name)?.parents;
            parents.iter().find(|name| waiting.contains_key(*name))
        };
        let looped = std::iter::successors(waiting.keys().next(), above).nth(waiting.len());
        match looped.and_then(|name| self.groups.get_key_value(name)) {
            Some((name, group)) => refuse!(
                "{}: the group `{name}` is its own descendant; break the loop",
                group.origin
            ),
            None => Ok(()),
        }
    }

    /// Gives each host all the groups above it, and their variables below its own.
    pub fn inherit(&mut self) -> Result<()> {
        for host in self.hosts.values_mut() {
            let mut pending: Vec<_> = host.groups.iter().cloned().collect();
            let mut groups = Vec::new();
            while let Some((name, group)) = pending
                .pop()
                .and_then(|name| self.groups.get_key_value(&name))
            {
                groups.push((name, group));
                for parent in &group.parents {
                    count_membership(&mut self.memberships, &host.origin)?;
                    if host.groups.insert(parent.clone()) {
                        pending.push(parent.clone());
                    }
                }
            }
            groups.sort_by_key(|(name, group)| (group.depth, group.priority, *name));
            let inline = groups.iter().map(|(_, group)| &group.vars);
            let files = groups.iter().map(|(_, group)| &group.file_vars);
            let inherited = inline.chain(files).filter(|vars| !vars.is_empty());
            host.layers.splice(0..0, inherited.cloned());
        }
        Ok(())
    }
}

fn count_membership(count: &mut usize, origin: &Origin) -> Result<()> {
    *count += 1;
    origin.check_limit(*count, MAX_MEMBERSHIPS, "there are more group memberships")
}
