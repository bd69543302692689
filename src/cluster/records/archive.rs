//! A bundle's files as they are stored: a gzipped tar, named by its digest.

use std::io::{self, Read};
use std::slice::Chunks;

use flate2::read::GzDecoder;
use flate2::write::ZlibEncoder;
use flate2::{Compress, Compression};

use crate::decide::base::object;
use crate::decide::bundle::Files;
use crate::decide::record::Stored;

/// Under the 1 MiB that a Secret may hold, with room for its metadata.
const PART_BYTES: usize = 960 * 1024;

pub struct Archive {
    bytes: Vec<u8>,
    digest: String,
}

impl Archive {
    /// The same files always give the same archive.
    pub fn pack(files: &Files) -> io::Result<Self> {
        let gzip = ZlibEncoder::new_with_compress(Vec::new(), Compress::new_gzip(Compression::new(3), 15));
        let mut tar = tar::Builder::new(gzip);
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            tar.append_data(&mut header, path, content.as_slice())?;
        }
        let mut bytes = tar.into_inner()?.finish()?;
        bytes.shrink_to_fit();
        Ok(Self::from_bytes(bytes))
    }

    pub(super) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { digest: object::digest(&bytes), bytes }
    }

    pub fn unpack(&self) -> io::Result<Files> {
        let mut files = Files::new();
        for entry in tar::Archive::new(GzDecoder::new(self.bytes.as_slice())).entries()? {
            let mut entry = entry?;
            let mut content: Vec<u8> = Vec::new();
            entry.read_to_end(&mut content)?;
            files.insert(entry.path()?.to_string_lossy().into_owned(), content);
        }
        Ok(files)
    }

    /// The size once unpacked, which ends every gzip stream.
    pub fn unpacked_bytes(&self) -> u32 {
        self.bytes.last_chunk().copied().map_or(0, u32::from_le_bytes)
    }

    pub fn stored(&self) -> Stored {
        Stored { digest: self.digest.clone(), parts: self.parts().len() }
    }

    pub(super) fn parts(&self) -> Chunks<'_, u8> {
        self.bytes.chunks(PART_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_come_back_whole_from_their_parts() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise = (0..2_000_000).map(|_| random.u8(..)).collect();
        let files =
            Files::from([(format!("manifests/{}.yaml", "é".repeat(120)), noise), ("metadata/a".into(), vec![])]);
        let archive = Archive::pack(&files).unwrap();
        assert_eq!(archive.stored().parts, 3);
        assert_eq!(archive.stored(), Archive::pack(&files).unwrap().stored());
        assert!((2_000_000..2_010_000).contains(&archive.unpacked_bytes()));
        assert_eq!(Archive::from_bytes(archive.parts().collect::<Vec<_>>().concat()).unpack().unwrap(), files);
    }
}
