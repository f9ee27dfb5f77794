//! The ways in which a request fails.

/// Why a request gets no hosts. The text of the last three is for the operator only.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Nova's `NoValidHost`, with Nova's wording of the reason, which may be empty.
    #[error("No valid host was found. {0}")]
    NoValidHost(String),
    /// Another class of `nova.exception`, with its formatted message.
    #[error("{message}")]
    Nova { class: &'static str, message: String },
    /// Placement is out of service.
    #[error("{0}")]
    Unavailable(String),
    /// The request lost too many races, or ran out of time.
    #[error("{0}")]
    GaveUp(String),
    /// Another service failed, or we did.
    #[error("{0}")]
    Internal(String),
}

impl Fault {
    pub fn nova(class: &'static str, message: impl Into<String>) -> Self {
        Self::Nova { class, message: message.into() }
    }

    /// The request itself makes no sense.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::nova("Invalid", message)
    }

    /// The same where Nova raises `Invalid` too. The class has its full name, which tells it from our own.
    pub fn invalid_as_in_nova(message: impl Into<String>) -> Self {
        Self::nova("nova.exception.Invalid", message)
    }

    pub fn no_instance(instance: uuid::Uuid) -> Self {
        Self::nova("InstanceNotFound", format!("Instance {instance} is not in the ledger."))
    }

    pub fn too_many_request_groups() -> Self {
        Self::invalid(format!("A request may have at most {} request groups.", super::MAX_REQUEST_GROUPS))
    }

    /// Placement has nothing to offer.
    pub fn no_candidates() -> Self {
        Self::NoValidHost(String::new())
    }

    /// Filters or claims left too few hosts.
    pub fn not_enough_hosts() -> Self {
        Self::NoValidHost("There are not enough hosts available.".into())
    }
}
