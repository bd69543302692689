//! What a mirror holds and where: the images that objects name, a catalog cut down to a path and how it grows, and the
//! files that point a cluster at the mirror.

mod grow;
mod images;
mod inventory;
mod needs;
mod nodes;
mod place;
mod trim;

pub use grow::{grow, listed_images};
pub use images::{Exclusion, images, named_in};
pub use inventory::{Held, Inventory};
pub use needs::{Journey, Stop, lacking, providers};
pub use nodes::{Access, hosts_toml, mirror_sets, registries_conf, registries_d};
pub use place::{Edition, Heading, MIRRORED_FROM, Mirror, digest_tag, repository};
pub use trim::{CATALOG_LABEL, Trimmed, trim};
