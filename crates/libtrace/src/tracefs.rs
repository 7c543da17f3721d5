//! libtracefs: where tracefs is, and which events it offers.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Error, Loaded};

type List = *mut *mut c_char;

/// libtracefs. Loading it touches no file system.
pub struct Tracefs {
    tracing_dir: unsafe extern "C" fn() -> *const c_char,
    event_systems: unsafe extern "C" fn(*const c_char) -> List,
    system_events: unsafe extern "C" fn(*const c_char, *const c_char) -> List,
    list_free: unsafe extern "C" fn(List),
    _library: Loaded,
}

impl Tracefs {
    /// Loads the library.
    pub fn load() -> Result<Self, Error> {
        let library = Loaded::open("libtracefs.so.1")?;
        // SAFETY: the types are those of tracefs.h, and `library` is kept beside the functions.
        unsafe {
            Ok(Self {
                tracing_dir: library.function("tracefs_tracing_dir")?,
                event_systems: library.function("tracefs_event_systems")?,
                system_events: library.function("tracefs_system_events")?,
                list_free: library.function("tracefs_list_free")?,
                _library: library,
            })
        }
    }

    /// Where this machine's tracefs is. **Mounts it** if it is not mounted yet.
    pub fn mount(&self) -> Option<PathBuf> {
        // SAFETY: the result is null or a string that the library keeps.
        unsafe {
            let dir = (self.tracing_dir)();
            (!dir.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(dir).to_bytes()).into())
        }
    }

    /// The events that can be enabled in the tracefs at `dir`, as `system:name`. Nothing outside `dir` is read.
    pub fn events(&self, dir: &Path) -> Vec<String> {
        let Ok(dir) = CString::new(dir.as_os_str().as_bytes()) else { return Vec::new() };
        let mut events = Vec::new();
        // SAFETY: both functions take strings and return a list for `take`.
        unsafe {
            for system in self.take((self.event_systems)(dir.as_ptr())) {
                for name in self.take((self.system_events)(dir.as_ptr(), system.as_ptr())) {
                    events.push(format!("{}:{}", system.to_string_lossy(), name.to_string_lossy()));
                }
            }
        }
        events.sort();
        events
    }

    /// Copies and frees a list.
    ///
    /// # Safety
    /// `list` must be null, or a null-terminated list of strings from the library.
    unsafe fn take(&self, list: List) -> Vec<CString> {
        if list.is_null() {
            return Vec::new();
        }
        // SAFETY: by the caller's promise, every entry up to the null one can be read.
        unsafe {
            let entries = (0..).map(|at| *list.add(at)).take_while(|entry| !entry.is_null());
            let copy = entries.map(|entry| CStr::from_ptr(entry).to_owned()).collect();
            (self.list_free)(list);
            copy
        }
    }
}
