//! Whether an object that a release lets go of is deleted, and if not, why it stays.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::facts::{Facts, Halt, gather};
use super::goal::{Context, Removal};
use super::outsiders::{self, ACCOUNT, NEEDED_BY_PODS};
use super::{conversion, data, secrets};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, NAMESPACE, ObjectKey, RBAC};
use crate::decide::base::text;
use crate::decide::bundle::{self, Phase};
use crate::decide::check::crd::Crd;
use crate::decide::check::permissions::Rights;
use crate::decide::fleet::ownership::{self, Ownership};

/// One removal.
pub(super) struct Fates<'a> {
    pub keys: &'a [ObjectKey],
    pub removal: Removal<'a>,
    pub context: &'a Context<'a>,
    pub facts: &'a Facts,
}

impl<'a> Fates<'a> {
    /// The metadata of an object, if it exists and is this removal's to deal with.
    ///
    /// Accounts, roles and bindings that have been released count still. Their fates depend on each other, and so come
    /// out the same after a kill between their writes.
    pub(super) fn own(&self, key: &ObjectKey) -> Result<Option<&'a ObjectMeta>, Halt> {
        Ok(self.facts.metadata(key)?.filter(|live| match (self.removal, self.context.owner.judge(live, true)) {
            (Removal::Chart(chart), _) => chart.holds(live),
            (_, Ownership::Adoptable) => key.group == RBAC || key.kind == ACCOUNT,
            (_, ownership) => ownership == Ownership::Ours,
        }))
    }

    /// Why one of our own objects stays, if it does.
    pub(super) fn why_it_stays(&self, key: &ObjectKey, live: &ObjectMeta) -> Result<Option<String>, Halt> {
        let Self { keys, removal, context, facts } = *self;
        let is_operators = key.group == RBAC
            || [DEPLOYMENT, "Service"].contains(&key.kind.as_str())
            || Phase::of(&key.kind) == Phase::Webhooks;
        let why = match removal {
            _ if live.deletion_timestamp.is_some() => None,
            _ if ownership::must_be_kept(live) => Some("it is annotated helm.sh/resource-policy: keep".to_owned()),
            _ if [NAMESPACE, "PersistentVolume"].contains(&key.kind.as_str()) => {
                Some("ratline never deletes one".to_owned())
            }
            Removal::Chart(_) if !is_operators => Some("it may hold data, or be in use".to_owned()),
            _ if key.kind == CRD => self.why_crd_stays(key)?,
            _ if key.group == RBAC && !outsiders::is_binding(key) => self.why_role_stays(key)?,
            Removal::DeleteAll(_) => None,
            _ if key.kind == "PersistentVolumeClaim" || ownership::annotation(live, marks::DATA).is_some() => {
                Some("it counts as data".to_owned())
            }
            _ if outsiders::is_binding(key) => self.why_binding_stays(key)?,
            _ if let Some(filled) = self.filled_keys(key)? => Some(format!("someone has filled in {filled}")),
            _ if NEEDED_BY_PODS.contains(&key.kind.as_str()) => {
                outsiders::user_of(key, keys, context, facts)?.map(|user| format!("{user} uses it"))
            }
            Removal::Prune | Removal::Chart(_) if key.kind == "Service" => {
                conversion::user_of(key, context, facts)?.map(|crd| format!("{crd} converts through it"))
            }
            _ => None,
        };
        Ok(why)
    }

    fn why_crd_stays(&self, key: &ObjectKey) -> Result<Option<String>, Halt> {
        let Self { keys, removal, context, facts } = *self;
        if let (Removal::DeleteAll(operator), true, Some(crd)) = (removal, context.is_preview, facts.object(key)?)
            && let doomed = data::doomed_namespaces(crd, operator.watched, context, facts)?
            && !doomed.is_empty()
        {
            // A preview looks ahead to when its objects there have been deleted.
            let listed = facts.list_all(if doomed == [""] { None } else { data::objects(crd, "") })?;
            let stays = listed.iter().any(|object| !doomed.contains(&object.key.namespace.as_str()));
            return Ok(stays.then(|| "it has objects in other namespaces".to_owned()));
        }
        if let Some(why) = data::why_keep(key, context, facts)? {
            return Ok(Some(why));
        }
        if !matches!(removal, Removal::KeepData { .. }) {
            return Ok(None);
        }
        // The pods of objects that are kept may need the empty CRDs too.
        let has_data =
            |crd: &ObjectKey| Ok(facts.heir(crd)?.is_none() && data::why_keep(crd, context, facts)?.is_some());
        let any_data = gather(keys.iter().filter(|key| key.kind == CRD).map(has_data))?.contains(&true);
        Ok(any_data.then(|| "it is empty, but the data that is kept may need it".to_owned()))
    }

    /// What has to be said of a CRD that stays although its conversion webhook goes.
    pub(super) fn conversion_note(&self, key: &ObjectKey) -> Result<&'static str, Halt> {
        let is_final = key.kind == CRD && !self.context.is_preview;
        Ok(match is_final && self.facts.object(key)?.is_some_and(|crd| Crd(crd).converts()) {
            true => {
                "; its conversion webhook could not be switched off, so objects at other versions cannot be read until \
                 the package is installed again"
            }
            false => "",
        })
    }

    /// The names of the values that someone has put into a Secret. ratline's certificates are not meant.
    fn filled_keys(&self, key: &ObjectKey) -> Result<Option<String>, Halt> {
        let mut services = self.context.inventory.keys().chain(self.keys).filter(|key| key.kind == "Service");
        if key.kind != "Secret" {
            return Ok(None);
        }
        let Some(live) = self.facts.object(key)? else { return Ok(None) };
        let is_certificate =
            live["type"] == "kubernetes.io/tls" && services.any(|it| bundle::is_certificate_of(&key.name, &it.name));
        let filled = secrets::filled_keys(live);
        Ok((!filled.is_empty() && !is_certificate).then(|| text::list(filled, ", ", 5)))
    }

    /// The subjects of a binding that are accounts which leave the release while outsiders use them.
    pub(super) fn subjects_in_use(&self, key: &ObjectKey) -> Result<Vec<&'a Value>, Halt> {
        let Self { keys, context, facts, .. } = *self;
        let is_in_use = |subject: &'a Value| {
            let Some(account) = outsiders::account(subject, key) else { return Ok(None) };
            let stays = context.inventory.get(&account).is_some_and(|item| !item.stale) && !keys.contains(&account);
            let is_leaving = !stays && self.own(&account)?.is_some();
            Ok((is_leaving && outsiders::user_of(&account, keys, context, facts)?.is_some()).then_some(subject))
        };
        let subjects = facts.object(key)?.map_or(&[][..], |binding| object::items(binding, "/subjects"));
        Ok(gather(subjects.iter().map(is_in_use))?.into_iter().flatten().collect())
    }

    fn why_binding_stays(&self, key: &ObjectKey) -> Result<Option<String>, Halt> {
        let accounts = self.subjects_in_use(key)?.into_iter().filter_map(|subject| outsiders::account(subject, key));
        let accounts = text::list(accounts, ", ", 5);
        let Some(binding) = self.facts.object(key)? else { return Ok(None) };
        let role = outsiders::role(binding, key);
        Ok((!accounts.is_empty()).then(|| format!("it gives {role} to {accounts}, which is in use")))
    }

    fn why_role_stays(&self, key: &ObjectKey) -> Result<Option<String>, Halt> {
        let Self { keys, context, facts, .. } = *self;
        let roles = keys.iter().filter(|key| key.group == RBAC && !outsiders::is_binding(key));
        for binding in outsiders::bindings(roles.map(|role| role.name.clone()).collect(), facts)? {
            let stays = match &binding.key {
                named if outsiders::role(&binding.parts, named) != *key => false,
                // Only what another uninstall or step has kept is out of its reach.
                named if matches!(self.removal, Removal::DeleteAll(_)) => {
                    !keys.contains(named) && outsiders::is_released(&binding.metadata)
                }
                going if keys.contains(going) => match self.own(going)? {
                    Some(live) => facts.heir(going)?.is_some() || self.why_it_stays(going, live)?.is_some(),
                    None => facts.metadata(going)?.is_some(),
                },
                // The release's own bindings name what its bundle says, once the step has written them.
                other => context.inventory.get(other).is_none_or(|item| item.stale),
            };
            if stays {
                let rules = facts.object(key)?.map_or(&[][..], |role| object::items(role, "/rules"));
                let rights = text::list(Rights::granted_by(rules, &key.namespace).rules(), "; ", 5);
                return Ok(Some(format!("{} names it, so these rights remain: {rights}", binding.key)));
            }
        }
        Ok(None)
    }
}
