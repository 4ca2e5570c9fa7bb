//! An attester for machines without SEV-SNP. Its reports have the real format and prove nothing.

mod throwaway;

use boring::ec::EcKey;
use boring::ecdsa::EcdsaSig;
use boring::error::ErrorStack;
use boring::pkey::Private;
use boring::sha::sha384;

pub(crate) use throwaway::{Holder, Throwaway};

use crate::report::{ALIAS_CHECKED, ECDSA_P384_SHA384, REPORT_BYTES, SCALAR_BYTES, TCB_FIELDS, at};
use crate::{Evidence, Signer, Tcb};

/// What a simulator's reports say.
#[derive(Clone, Debug)]
pub struct SimulatedGuest {
    pub measurement: [u8; 48],
    pub host_data: [u8; 32],
    pub chip: [u8; 8],
    pub guest_policy: u64,
    pub vmpl: u32,
    pub tcb: Tcb,
}

impl SimulatedGuest {
    /// A sound guest on a Turin processor.
    pub fn new(measurement: [u8; 48], host_data: [u8; 32]) -> Self {
        let tcb = Tcb { fmc: Some(1), bootloader: 1, tee: 1, snp: 4, microcode: 81 };
        Self { measurement, host_data, chip: *b"SIMULATE", guest_policy: 0x30000, vmpl: 0, tcb }
    }

    pub(crate) fn unsigned_report(&self) -> Result<Vec<u8>, ErrorStack> {
        let mut report_id = [0; 32];
        boring::rand::rand_bytes(&mut report_id)?;
        let mut report = vec![0; REPORT_BYTES];
        let mut put =
            |offset: usize, bytes: &[u8]| report[offset..offset + bytes.len()].copy_from_slice(bytes);
        put(at::VERSION, &5_u32.to_le_bytes());
        put(at::POLICY, &self.guest_policy.to_le_bytes());
        put(at::VMPL, &self.vmpl.to_le_bytes());
        put(at::ALGORITHM, &ECDSA_P384_SHA384.to_le_bytes());
        put(at::PLATFORM_INFO, &ALIAS_CHECKED.to_le_bytes());
        put(at::MEASUREMENT, &self.measurement);
        put(at::HOST_DATA, &self.host_data);
        put(at::REPORT_ID, &report_id);
        put(at::REPORT_ID_MA, &[0xFF; 32]);
        put(at::CPUID, &[0x1A, 0x02, 0x01]);
        put(at::CHIP_ID, &self.chip);
        TCB_FIELDS.into_iter().for_each(|(_, offset)| put(offset, &self.tcb.encode()));
        Ok(report)
    }
}

/// One guest: all its reports have the same `report_id`.
pub struct Simulator {
    unsigned: Vec<u8>,
    key: EcKey<Private>,
    certificate: Vec<u8>,
}

impl Simulator {
    pub fn new(guest: SimulatedGuest) -> Result<Self, ErrorStack> {
        let (key, certificate) =
            Throwaway::SIMULATED.leaf(Signer::Vcek, Holder::Chip(&guest.chip), guest.tcb)?;
        Ok(Self { unsigned: guest.unsigned_report()?, key, certificate })
    }

    pub fn attest(&self, report_data: &[u8; 64]) -> Result<Evidence, ErrorStack> {
        let mut report = self.unsigned.clone();
        report[at::REPORT_DATA..][..64].copy_from_slice(report_data);
        sign(&mut report, &self.key)?;
        Ok(Evidence { report, certificate: Some(self.certificate.clone()) })
    }
}

pub(crate) fn sign(report: &mut [u8], key: &EcKey<Private>) -> Result<(), ErrorStack> {
    let signature = EcdsaSig::sign(&sha384(&report[..at::SIGNATURE_R]), key)?;
    for (offset, scalar) in [(at::SIGNATURE_R, signature.r()), (at::SIGNATURE_S, signature.s())] {
        let field = &mut report[offset..][..SCALAR_BYTES];
        field.copy_from_slice(&scalar.to_vec_padded(SCALAR_BYTES)?);
        field.reverse();
    }
    Ok(())
}
