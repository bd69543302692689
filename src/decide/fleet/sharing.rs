//! Which cluster-wide objects several extensions may hold together.
//!
//! Each holder has a shared object in its inventory, but only the one that its labels name writes it. When that one
//! lets go, the labels pass to another, so the last holder removes it.

use std::cell::LazyCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::decide::api::marks;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::{self, Version};
use crate::decide::bundle::desired::Manifest;
use crate::decide::bundle::{self, watched};
use crate::decide::check::crd::Crd;
use crate::decide::check::{Problem, Topic};
use crate::decide::fleet::neighbours::Member;
use crate::decide::fleet::ownership::{self, Collision, Holder};
use crate::decide::record::{Release, RoleBasis};

/// By object, the other extensions that hold it. An object whose name got a suffix is also looked up without it.
pub type Holders = BTreeMap<ObjectKey, Vec<Arc<Member>>>;

/// By role, each other tenant whose rules it has.
pub type RuleSources = BTreeMap<ObjectKey, Vec<(String, RoleBasis)>>;

/// What a step does with an object that another extension holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    /// It stays as it is.
    Use,
    /// The step's bundle is the highest that holds it, so it becomes as that bundle has it.
    MoveUp,
}

/// Two operators of one package would fight over the objects in a namespace that both watch.
pub fn check_scopes(package: &str, release: &Release, holders: &Holders) -> Result<(), Problem> {
    let ours = &release.watch_namespace;
    let all = holders.iter().flat_map(|(key, members)| members.iter().map(move |member| (key, member)));
    for (key, other) in all.filter(|(_, other)| other.package == package) {
        let common = match watched(ours).find(|name| watched(&other.watched).any(|theirs| theirs == *name)) {
            _ if other.watched.is_empty() => "which watches all namespaces".to_owned(),
            _ if ours.is_empty() => "and this one would watch all namespaces".to_owned(),
            Some(name) => format!("which also watches namespace {name}"),
            None => continue,
        };
        let advice = "Two extensions of a package need a watchNamespace each, and different ones";
        return Err(refusal(key, other, &format!("{common}. {advice}")));
    }
    Ok(())
}

/// Whether a step that was checked against the holders `before` may go on with those that there are `now`. That is so
/// if each newcomer runs the step's own bundle for other namespaces, and joins an object that was checked beside one
/// such. Otherwise, of many tenants that are installed at once, each would make all the rest begin again.
pub fn changes_nothing(package: &str, release: &Release, before: &Holders, now: &Holders) -> bool {
    let is_twin = |holder: &Arc<Member>| holder.package == package && holder.offer.version == release.version;
    let is_covered = |(key, holders): (&ObjectKey, &Vec<Arc<Member>>)| {
        let checked = before.get(key).map_or(&[][..], Vec::as_slice);
        let mut newcomers = holders.iter().filter(|holder| checked.iter().all(|known| known.name != holder.name));
        newcomers.all(|newcomer| is_twin(newcomer) && checked.iter().any(is_twin))
    };
    now.iter().all(is_covered) && check_scopes(package, release, now).is_ok()
}

/// Whether the extension that a live object's labels name has written this very manifest to it.
pub fn is_written_alike(manifest: &Manifest, live: Option<&ObjectMeta>) -> bool {
    let writer = live.and_then(|live| ownership::extension(live).zip(ownership::annotation(live, marks::MANIFEST)));
    writer.is_some_and(|(extension, digest)| manifest.digest_for(extension) == digest)
}

/// What a step may do with an object that `holders` have too. `live` is `None` if the object has yet to be written.
/// If it `is_alike`, they declare it as the step does.
pub fn judge(
    (package, version): (&str, &Version),
    manifest: &Manifest,
    live: Option<&ObjectMeta>,
    holders: &[Arc<Member>],
    is_alike: bool,
) -> Result<Share, Problem> {
    let Some(first) = holders.first() else { return Ok(Share::Use) };
    let refuse = |holder: &Member, why: &str| Err(refusal(&manifest.key, holder, why));
    if !manifest.key.namespace.is_empty() {
        return refuse(first, "and only cluster-wide objects are shared. Give each extension a namespace of its own");
    }
    if manifest.is_crd() && Crd(&manifest.object).converts() {
        return refuse(first, "and a CRD with a conversion webhook cannot be shared");
    }
    if is_alike {
        return Ok(Share::Use);
    }
    match compare_versions((package, version), manifest, live, holders) {
        Some(Ordering::Greater) => Ok(Share::MoveUp),
        Some(_) => Ok(Share::Use),
        None => {
            let holder = holders.iter().find(|holder| holder.package != package).unwrap_or(first);
            refuse(holder, "which declares it otherwise. It can be shared only while both declare it alike")
        }
    }
}

/// How a bundle's version compares with the one that a shared object follows. For a CRD that is the bundle whose schema
/// it has, and for any other object its highest holder. It is greater if that is not known.
///
/// `None` if versions cannot settle it: another package holds it too, or it binds an account, which only one tenant has.
pub fn compare_versions(
    (package, version): (&str, &Version),
    manifest: &Manifest,
    live: Option<&ObjectMeta>,
    holders: &[Arc<Member>],
) -> Option<Ordering> {
    let binds_account = bundle::subjects_of(&manifest.object).any(|subject| subject.namespace.is_some());
    if binds_account || holders.iter().any(|holder| holder.package != package) {
        return None;
    }
    let followed = match manifest.is_crd() {
        true => schema_version(live, holders),
        false => holders.iter().map(|holder| holder.offer.version.clone()).max_by(version::compare),
    };
    Some(followed.map_or(Ordering::Greater, |followed| version::compare(version, &followed)))
}

/// One tenant for each basis other than the `own`. A shared role has their rules too.
pub fn with_other_rules<'a>(holders: &'a [Arc<Member>], package: &str, own: &RoleBasis) -> Vec<&'a Member> {
    let others = holders.iter().filter(|holder| holder.package == package && holder.role_basis != *own);
    BTreeMap::from_iter(others.map(|holder| (&holder.role_basis, &**holder))).into_values().collect()
}

/// [`with_other_rules`] for each of these roles.
pub fn rule_sources<'a>(
    roles: impl IntoIterator<Item = &'a ObjectKey>,
    holders: &Holders,
    package: &str,
    release: &Release,
) -> RuleSources {
    let own = LazyCell::new(|| release.role_basis());
    let of_role = |role: &ObjectKey| {
        let others = holders.get(role).map_or(Vec::new(), |all| with_other_rules(all, package, &own));
        (role.clone(), others.iter().map(|holder| (holder.name.clone(), holder.role_basis.clone())).collect())
    };
    roles.into_iter().map(of_role).collect()
}

/// The version of the bundle whose schema a shared CRD has: by its mark, or else that of the extension that writes it.
pub fn schema_version(live: Option<&ObjectMeta>, holders: &[Arc<Member>]) -> Option<Version> {
    let marked = ownership::annotation(live?, marks::SHARED).and_then(|text| text.parse().ok());
    let writer = holders.iter().find(|holder| Some(holder.name.as_str()) == live.and_then(ownership::extension));
    marked.or(writer.map(|writer| writer.offer.version.clone()))
}

/// The suffix that a generated name gets where another extension holds it.
pub fn suffix(extension: &str) -> String {
    crate::decide::base::object::digest(extension).chars().take(8).collect()
}

fn refusal(key: &ObjectKey, holder: &Member, why: &str) -> Problem {
    let collision = Collision { key: key.clone(), holder: Holder::Extension(holder.name.clone()) };
    let topics = [Topic::Extension(holder.name.clone()), Topic::Package(holder.package.clone())];
    Problem::fault(format!("{collision}, {why}")).waiting_for(topics)
}
