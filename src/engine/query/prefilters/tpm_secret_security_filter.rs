//! Asks for a host that keeps a virtual TPM's secret in the way that the flavor wants.

use super::{Constraints, Inputs, refusal};
use crate::engine::query::hardware;
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if hardware::tpm(inputs.flavor_image)?.is_none() {
        return Ok(());
    }
    constraints.require(match inputs.flavor_image.spec("hw:tpm_secret_security").unwrap_or_default() {
        "" | "user" => "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER",
        "host" => "COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST",
        "deployment" => "COMPUTE_SECURITY_TPM_SECRET_SECURITY_DEPLOYMENT",
        other => return Err(refusal(&format!("TPM secret security '{other}' is not supported."))),
    });
    Ok(())
}
