//! What a mirror holds and where: the images that objects name, a catalog cut down to a path, and the files that point
//! a cluster at the mirror.

mod images;
mod needs;
mod place;
mod trim;

pub use images::{images, named_in};
pub use needs::{Journey, Stop, lacking, providers};
pub use place::{Heading, Mirror, repository};
pub use trim::{CATALOG_LABEL, Trimmed, trim};
