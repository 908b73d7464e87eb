//! The cache of compiled units. No failure of it fails a build: an entry that cannot be read is a miss.
//!
//! An entry is a checksum and an object file, in a file that is named after its key. It is written under a temporary
//! name and then renamed, and it is only ever read whole, so concurrent builds need no lock. The entries are spread
//! over several directories, the *shards*, each of which evicts its least recently used ones.

use siphasher::sip128::{Hasher128, SipHasher13};
use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const DEFAULT_MEBIBYTES: u64 = 1024;
const SHARD_COUNT: u64 = 16;
/// The suffix of every file that the cache creates. It deletes no other.
const ENTRY_SUFFIX: &str = ".rcopt-unit";
/// The size in which a file system is assumed to allocate.
const BLOCK_BYTES: u64 = 4096;

pub struct Cache {
    directory: PathBuf,
    max_shard_bytes: u64,
    /// Everything except the compiler's input that determines an object file.
    compiler_identity: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct CacheKey(u128);

impl CacheKey {
    fn get_shard(self) -> u64 {
        self.0 as u64 % SHARD_COUNT
    }

    fn compute_checksum(self, object: &[u8]) -> [u8; 16] {
        hash_pair(&self.0.to_le_bytes(), object).to_le_bytes()
    }
}

fn hash_pair(first: &[u8], second: &[u8]) -> u128 {
    let mut hasher = SipHasher13::new();
    hasher.write_usize(first.len());
    hasher.write(first);
    hasher.write(second);
    hasher.finish128().as_u128()
}

/// Returns `$RCOPT_CACHE_DIR`, or else `rcopt` in the user's cache directory.
pub fn find_cache_directory() -> Option<PathBuf> {
    let get_path = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    get_path("RCOPT_CACHE_DIR").or_else(|| {
        let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let configured = get_path("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        Some(configured.or_else(|| Some(std::env::home_dir()?.join(in_home)))?.join("rcopt"))
    })
}

impl Cache {
    /// Returns the cache in `directory`, for the compiler that `compiler_identity` describes. The environment sets its size.
    pub fn open(directory: PathBuf, compiler_identity: Vec<u8>) -> Cache {
        let mebibytes = std::env::var("RCOPT_CACHE_SIZE").ok().and_then(|text| text.parse().ok());
        let max_shard_bytes = mebibytes.unwrap_or(DEFAULT_MEBIBYTES).saturating_mul((1 << 20) / SHARD_COUNT);
        Cache { directory, max_shard_bytes, compiler_identity }
    }

    pub fn compute_key(&self, input: &[u8]) -> CacheKey {
        CacheKey(hash_pair(&self.compiler_identity, input))
    }

    fn get_shard_directory(&self, shard: u64) -> PathBuf {
        self.directory.join(format!("{shard:x}"))
    }

    fn get_entry_path(&self, key: CacheKey) -> PathBuf {
        self.get_shard_directory(key.get_shard()).join(format!("{:032x}{ENTRY_SUFFIX}", key.0))
    }

    /// Returns the object file for `key`, unless its entry is missing or corrupt.
    pub fn load(&self, key: CacheKey) -> Option<Vec<u8>> {
        let path = self.get_entry_path(key);
        let entry = fs::read(&path).ok()?;
        let (checksum, object) = entry.split_first_chunk()?;
        if *checksum != key.compute_checksum(object) {
            return None;
        }
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(object.to_vec())
    }

    /// Adds the file at `object_path` as the entry for `key`, and then shrinks its shard to the size limit.
    pub fn store(&self, key: CacheKey, object_path: &Path) -> io::Result<()> {
        let object = fs::read(object_path)?;
        let directory = self.get_shard_directory(key.get_shard());
        fs::create_dir_all(&directory)?;
        // With this suffix, a file that an interrupted build leaves is evicted like an entry. It is created like any
        // other file, so that the umask decides who shares the cache.
        let mut file = tempfile::Builder::new()
            .suffix(ENTRY_SUFFIX)
            .make_in(&directory, |path| File::options().write(true).create_new(true).open(path))?;
        file.write_all(&key.compute_checksum(&object))?;
        file.write_all(&object)?;
        file.persist(self.get_entry_path(key))?;
        self.evict_entries(&directory)
    }

    /// Deletes the least recently used entries of `directory` until the rest fit in `max_shard_bytes`.
    fn evict_entries(&self, directory: &Path) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)?.flatten() {
            if entry.file_name().as_encoded_bytes().ends_with(ENTRY_SUFFIX.as_bytes())
                && let Ok(metadata) = entry.metadata()
            {
                entries.push((metadata.modified()?, metadata.len().next_multiple_of(BLOCK_BYTES), entry.path()));
            }
        }
        entries.sort_unstable();
        let mut total_bytes = 0;
        for (_, byte_count, path) in entries.into_iter().rev() {
            total_bytes += byte_count;
            if total_bytes > self.max_shard_bytes {
                // Another build may have deleted it already.
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}
