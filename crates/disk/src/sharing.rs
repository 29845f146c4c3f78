//! Works out what the images of a fleet have in common, and so need be written only once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nodebake_core::plan::{Action, Entry, FileKind, ImagePath, Phase, Plan};

/// The Plans' indices, in groups of those that have the same steps and the same host files.
pub fn groups<'a>(plans: impl Iterator<Item = &'a Plan>) -> Vec<Vec<usize>> {
    /// Smaller host files are ignored, so that a node's own small files do not put it in a group of
    /// its own.
    const MIN_COMPARED_BYTES: u64 = 1 << 20;
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, plan) in plans.enumerate() {
        let steps: BTreeSet<_> = plan.entries.iter().map(|entry| entry.step).collect();
        let files: BTreeSet<_> = plan
            .host_files()
            .filter(|file| file.size >= MIN_COMPARED_BYTES)
            .collect();
        groups.entry((steps, files)).or_default().push(index);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort();
    groups
}

/// Returns the part of `plans` that can be written once for all of them, with each image ending up
/// as if it were written alone. The result holds no secret, and is `None` if there are no Plans.
pub fn common(plans: &[&Plan]) -> Option<Plan> {
    let first = plans.first()?;
    let indexes: Vec<_> = plans.iter().map(|plan| Index::of(plan)).collect();
    let in_all = |action: &Action| indexes.iter().all(|index| index.has(action));
    let actions = || plans.iter().flat_map(|plan| plan.actions());
    let mut common = Plan::new(first.os);
    if plans.iter().all(|plan| plan.headroom == first.headroom) {
        common.headroom.clone_from(&first.headroom);
    }
    let goes_first = |action: &&Action| action.phase() < Phase::Files;
    if !actions().filter(goes_first).all(in_all) {
        return Some(common);
    }
    let has_scripts = actions().any(|action| action.phase() == Phase::Scripts);
    let mut unshared_directories = BTreeSet::new();
    for action in actions() {
        if let Action::Directory { path, .. } = action
            && !unshared_directories.contains(path)
            && !in_all(action)
        {
            unshared_directories.insert(path);
        }
    }
    // Written early, such a path would give its directory the default owner and mode.
    let is_below_unshared = |path: &ImagePath| {
        path.ancestors()
            .any(|ancestor| unshared_directories.contains(&ancestor))
    };
    let can_share = |entry: &&Entry| match &entry.action {
        Action::Run { .. } | Action::Windows(_) => false,
        // Cleaning follows the scripts, which see each node's own files.
        action if has_scripts && action.phase() == Phase::Cleaning => false,
        action => {
            !action.is_secret() && in_all(action) && !action.path().is_some_and(is_below_unshared)
        }
    };
    common.entries = first.entries.iter().filter(can_share).cloned().collect();
    // Files of the base that every node replaces are deleted in the shared layer. The free space is
    // then zeroed once, instead of once for each node.
    let shared = Index::of(&common);
    let is_replaced_later = |path: &&ImagePath| {
        !shared.by_path.contains_key(&Some(*path))
            && plans.iter().all(|plan| plan.replaces.contains(*path))
    };
    let deletions = first.replaces.iter().filter(is_replaced_later);
    let deletions = deletions.map(|path| Action::Delete(vec![path.clone()]));
    let deletions = Plan::of_actions(first.os, "sharing", deletions);
    common.entries.extend(deletions.entries);
    common.replaces.clone_from(&first.replaces);
    Some(common)
}

/// Whether the action may write something specific to its cluster, such as a name or an address.
pub fn may_be_of_cluster(action: &Action) -> bool {
    action.file_kind() == Some(FileKind::Configuration)
        || matches!(action, Action::Link { .. } | Action::Edit { .. })
}

/// Whether any of `actions` frees blocks that hold data of the base. The actions are a part of
/// `plan`, and `written` is already on the disk.
pub fn frees_data(plan: &Plan, actions: &[&Action], written: &Plan) -> bool {
    let is_gone = |path: &ImagePath| {
        written
            .actions()
            .any(|action| matches!(action, Action::Delete(paths) if paths.contains(path)))
    };
    actions.iter().any(|action| match action {
        Action::Edit { edit, .. } => edit.reverse().is_none(),
        Action::File { path, .. } | Action::Link { path, .. } => {
            plan.replaces.contains(path) && !is_gone(path)
        }
        action => action.removes(),
    })
}

/// The actions of `plan` that are not in `written`.
pub fn rest<'a>(plan: &'a Plan, written: &Plan) -> Vec<&'a Action> {
    let written = Index::of(written);
    plan.actions()
        .filter(|action| !written.has(action))
        .collect()
}

/// The actions of a Plan, quick to look up.
struct Index<'a> {
    by_path: HashMap<Option<&'a ImagePath>, Vec<&'a Action>>,
}

impl<'a> Index<'a> {
    fn of(plan: &'a Plan) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for action in plan.actions() {
            index.entry(action.path()).or_default().push(action);
        }
        Self { by_path: index }
    }

    fn has(&self, action: &Action) -> bool {
        self.by_path
            .get(&action.path())
            .is_some_and(|at_path| at_path.contains(&action))
    }
}
