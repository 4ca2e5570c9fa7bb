//! The table of certificates that a host passes to its guests.

use crate::report::is_zero;
use crate::{Evidence, Malformed, Signer};

/// A GUID, then an offset and a length of four bytes each.
const ENTRY_BYTES: usize = 24;
const VCEK_GUID: u128 = 0x63da758d_e664_4564_adc5_f4b93be8accd;
const VLEK_GUID: u128 = 0xa8074bc2_a25a_483e_aae6_39c045a0b8a1;

impl Evidence {
    /// `table` is configfs-tsm's `auxblob`, or the buffer of an extended report. It may be empty.
    pub fn with_table(report: Vec<u8>, table: &[u8]) -> Result<Self, Malformed> {
        let mut offered = Vec::new();
        for entry in table.chunks(ENTRY_BYTES).take_while(|entry| !is_zero(entry)) {
            let (guid, content) = locate(entry, table).ok_or_else(|| {
                Malformed::new("an entry of the host's certificate table points outside the table")
            })?;
            match guid {
                VCEK_GUID => offered.push((Signer::Vcek, content)),
                VLEK_GUID => offered.push((Signer::Vlek, content)),
                _ => {}
            }
        }
        Self::choosing(report, &offered)
    }
}

fn locate<'a>(entry: &[u8], table: &'a [u8]) -> Option<(u128, &'a [u8])> {
    let (guid, rest) = entry.split_first_chunk()?;
    let (offset, length) = rest.split_first_chunk()?;
    let (offset, length) = (u32::from_le_bytes(*offset), u32::from_le_bytes(*length.first_chunk()?));
    Some((u128::from_be_bytes(*guid), table.get(offset as usize..)?.get(..length as usize)?))
}
