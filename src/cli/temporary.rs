//! Temporary directories, which are removed when they are dropped, or when SIGINT, SIGTERM or SIGHUP ends the process.

use super::Failure;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tempfile::TempDir;

/// The temporary directories of a command. A clone refers to the same ones.
///
/// The entry point of the command creates the only instance, since a signal ends the process as soon as one instance has
/// removed its directories. The signal handlers are installed with the first directory, and stay.
#[derive(Clone)]
pub struct Temporaries {
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// The directories that exist. The lock is held while one is created or removed, so that a signal misses none.
    directories: Mutex<Vec<TempDir>>,
    #[cfg(unix)]
    signals: signals::SignalState,
}

/// A directory that is removed when this is dropped, or when SIGINT, SIGTERM or SIGHUP ends the process.
pub struct TemporaryDirectory {
    path: PathBuf,
    owner: Temporaries,
}

impl Temporaries {
    pub(super) fn new() -> Temporaries {
        Temporaries { state: Arc::default() }
    }

    /// Creates a directory in the system's directory for temporary files.
    pub fn create_directory(&self) -> Result<TemporaryDirectory, Failure> {
        self.create_directory_in(&std::env::temp_dir())
            .map_err(|error| Failure::new(format_args!("cannot make a temporary directory: {error}")))
    }

    /// Creates a directory in `parent`.
    pub fn create_directory_in(&self, parent: &Path) -> io::Result<TemporaryDirectory> {
        #[cfg(unix)]
        self.install_handlers();
        let mut directories = self.lock_directories();
        let directory = directories.push_mut(TempDir::with_prefix_in(".rcopt-", parent)?);
        Ok(TemporaryDirectory { path: directory.path().to_owned(), owner: self.clone() })
    }

    fn lock_directories(&self) -> MutexGuard<'_, Vec<TempDir>> {
        self.state.directories.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TemporaryDirectory {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        // Ctrl-C also ends clang, whose failure must not become the exit status.
        #[cfg(unix)]
        self.owner.terminate_if_signaled();
        self.owner.lock_directories().retain(|directory| directory.path() != self.path);
    }
}

#[cfg(unix)]
mod signals {
    use super::Temporaries;
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::{flag, low_level};
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Arc, OnceLock, mpsc};

    /// A child process may add a file to a directory during its removal, which then fails.
    const REMOVAL_ATTEMPTS: usize = 10;

    #[derive(Default)]
    pub struct SignalState {
        installation: OnceLock<()>,
        /// The number of the signal that has arrived, or 0.
        received_signal: Arc<AtomicUsize>,
    }

    impl Temporaries {
        /// Starts, once, the thread that waits for a signal. If that fails, the signals keep their default actions.
        pub(super) fn install_handlers(&self) {
            self.state.signals.installation.get_or_init(|| {
                let (ready_sender, ready_receiver) = mpsc::channel();
                let temporaries = self.clone();
                _ = std::thread::Builder::new().spawn(move || temporaries.wait_for_signal(ready_sender));
                _ = ready_receiver.recv();
            });
        }

        /// Installs the handlers, drops `ready_sender`, and ends the process at the first signal.
        fn wait_for_signal(&self, ready_sender: mpsc::Sender<()>) {
            let ignored_mask = read_ignored_mask();
            let handled = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| ignored_mask >> (signal - 1) & 1 == 0);
            let Ok(mut signals) = Signals::new(handled.clone()) else { return };
            for signal in handled {
                _ = flag::register_usize(signal, Arc::clone(&self.state.signals.received_signal), signal as usize);
            }
            drop(ready_sender);
            if let Some(signal) = signals.forever().next() {
                self.terminate(signal);
            }
        }

        pub(super) fn terminate_if_signaled(&self) {
            let signal = self.state.signals.received_signal.load(Ordering::SeqCst);
            if signal != 0 {
                self.terminate(signal as i32);
            }
        }

        /// Removes every directory, and then ends the process by the default action of `signal`.
        fn terminate(&self, signal: i32) {
            let directories = self.lock_directories();
            for directory in directories.iter() {
                for _ in 0..REMOVAL_ATTEMPTS {
                    if std::fs::remove_dir_all(directory).is_ok() {
                        break;
                    }
                }
            }
            _ = low_level::emulate_default_handler(signal);
        }
    }

    /// Returns the signals that the process ignores, as under `nohup`, with bit 0 for signal 1. Only Linux reports any.
    fn read_ignored_mask() -> u128 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    }
}
