//! The variables that Envoy hands to the filter. It offers them by WASI's calls, which Rust's library
//! does not make on this target.

#![expect(unsafe_code)]

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn environ_sizes_get(count: *mut usize, bytes: *mut usize) -> u32;
    fn environ_get(starts: *mut *mut u8, text: *mut u8) -> u32;
}

pub fn variable(name: &str) -> Option<Vec<u8>> {
    let (mut count, mut bytes) = (0, 0);
    // SAFETY: the host writes one number to each of two live variables.
    if unsafe { environ_sizes_get(&raw mut count, &raw mut bytes) } != 0 || count == 0 {
        return None;
    }
    let (mut starts, mut text) = (vec![std::ptr::null_mut(); count], vec![0; bytes]);
    // SAFETY: both buffers have the sizes that the host has just named, and its variables never change.
    if unsafe { environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) } != 0 {
        return None;
    }
    let mut entries = text.split(|byte| *byte == 0);
    entries.find_map(|entry| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec()))
}
