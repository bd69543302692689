//! What a history's publisher does: the catalog, and the tags that it names.

use serde_json::{Value, json};

use super::draw::{History, version};
use crate::rig::{Bundle, Image, Scene};

pub struct Publisher<'a> {
    history: &'a History,
    scene: &'a Scene,
    /// Of each release as it was first pushed, by version.
    pub digests: Value,
    pub has_moved_tags: bool,
}

impl<'a> Publisher<'a> {
    pub fn start(history: &'a History, scene: &'a Scene) -> Self {
        let mut publisher = Self { history, scene, digests: json!({}), has_moved_tags: false };
        publisher.digests = publisher.push();
        publisher.publish(0, history.releases.len() - 1);
        publisher
    }

    fn bundle(&self, minor: usize) -> Bundle {
        let mut bundle = self.history.bundle(&self.scene.name, minor);
        if self.has_moved_tags {
            bundle = bundle.config_map("moved");
        }
        if self.history.is_plain { bundle.plain() } else { bundle }
    }

    fn push(&self) -> Value {
        let push = |minor: usize| {
            let bundle = self.bundle(minor);
            (
                version(minor),
                self.scene.registry.push(&self.scene.within(&bundle.image_name()), &Image::of(&bundle.files())),
            )
        };
        (0..self.history.releases.len()).map(push).collect()
    }

    pub fn move_tags(&mut self) {
        self.has_moved_tags = true;
        self.push();
    }

    /// Beside these releases, the catalog has the neighbours' packages.
    pub fn publish(&self, first: usize, last: usize) {
        let scene = self.scene;
        let mut bundles = Vec::from_iter((first..=last).map(|minor| self.bundle(minor)));
        for bundle in &mut bundles {
            bundle.image = Some(format!("{}/{}", scene.image_prefix(), bundle.image_name()));
        }
        // An upgrade stays in the default channel, as long as that has the running version.
        if last - first + 1 == self.history.releases.len() {
            bundles.push(scene.bundle("1.9.0").skip_range("<1.9.0").channels(&["preview"]));
        }
        bundles.push(Bundle::sample(&scene.named("provider"), "1.0.0").without_crd());
        let crd = self.history.bundle(&scene.name, 0).crd;
        bundles.push(Bundle::sample(&scene.named("twin"), "1.0.0").without_crd().manifest(crd));
        scene.publish(bundles);
    }
}
