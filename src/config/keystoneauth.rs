//! keystoneauth's options: a service's endpoint, transport and credentials.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::oslo::{Conf, ConfError, Name, Section};
use crate::openstack::{Auth, ServiceOptions};
use crate::tls::TlsOptions;

pub fn read(conf: &Conf, name: &'static str, service_type: &str) -> Result<ServiceOptions, ConfError> {
    read_with(conf, name, service_type, auth)
}

/// For a service that only some requests need. As in Nova, bad credentials fail those requests and not the start.
pub fn read_optional(conf: &Conf, name: &'static str, service_type: &str) -> Result<ServiceOptions, ConfError> {
    read_with(conf, name, service_type, |credentials| {
        auth(credentials).or_else(|error| {
            tracing::warn!("{error}; requests that need these credentials will fail");
            Ok(Some(Auth::Unusable { why: error.to_string() }))
        })
    })
}

fn read_with(
    conf: &Conf,
    name: &'static str,
    service_type: &str,
    auth: fn(&Section<'_>) -> Result<Option<Auth>, ConfError>,
) -> Result<ServiceOptions, ConfError> {
    let section = conf.section(name);
    let credentials = section.non_empty("auth_section")?.map_or_else(|| section.clone(), |name| conf.section(&name));
    let auth = auth(&credentials)?;
    let mut endpoint_override = url(&section, "endpoint_override")?;
    if endpoint_override.is_none() && matches!(auth, Some(Auth::Fixed { .. })) {
        endpoint_override = Some(url(&credentials, "endpoint")?.ok_or_else(|| missing(&credentials, "endpoint"))?);
    }
    let verifies = !section.boolean_or("insecure", false)?;
    let timeout = section.float("timeout")?.filter(|&seconds| seconds != 0.0).map(Duration::try_from_secs_f64);
    // Nova does not register keystoneauth's older option, `interface`.
    let interfaces = section.list_or("valid_interfaces", &["internal", "public"])?;
    let trusted = section.path("cafile")?.or_else(bundle_of_requests);
    Ok(ServiceOptions {
        section: name,
        auth,
        endpoint_override,
        service_type: section.non_empty("service_type")?.unwrap_or_else(|| service_type.to_owned()),
        service_name: section.non_empty("service_name")?,
        region: section.non_empty("region_name")?,
        interfaces: interfaces.iter().map(|interface| interface.trim_end_matches("URL").to_owned()).collect(),
        tls: TlsOptions {
            ca_file: trusted.clone().filter(|path| !path.is_dir()),
            ca_dir: trusted.filter(|path| path.is_dir()),
            cert_file: section.path("certfile")?,
            key_file: section.path("keyfile")?,
            verify_chain: verifies,
            verify_name: verifies,
        },
        timeout: timeout.transpose().map_err(|_| section.invalid("timeout", "must be a positive number of seconds"))?,
    })
}

/// The CAs that Nova's HTTP library takes from the environment when `cafile` is not set.
fn bundle_of_requests() -> Option<PathBuf> {
    let mut paths = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().filter_map(std::env::var_os);
    paths.find(|path| !path.is_empty()).map(PathBuf::from)
}

fn auth(section: &Section<'_>) -> Result<Option<Auth>, ConfError> {
    let kind = Name::new("auth_type").formerly("auth_plugin");
    let login = match section.non_empty(kind.clone())?.as_deref() {
        None => return Ok(None),
        Some("none" | "noauth") => return Ok(Some(Auth::Fixed { token: "notused".into() })),
        Some("admin_token") => return Ok(Some(Auth::Fixed { token: required(section, "token")?.into() })),
        Some("password" | "v3password") => password_login(section)?,
        Some("v3applicationcredential") => application_login(section)?,
        Some(_) => {
            let why = "is not supported; use password, v3password, v3applicationcredential, admin_token or none";
            return Err(section.invalid(kind, why));
        }
    };
    let url = url(section, "auth_url")?.ok_or_else(|| missing(section, "auth_url"))?;
    Ok(Some(Auth::Keystone { url, login: json!({ "auth": login }).to_string().into() }))
}

fn password_login(section: &Section<'_>) -> Result<Value, ConfError> {
    let mut user = user(section)?;
    user["password"] = required(section, "password")?.into();
    let mut login = json!({ "identity": { "methods": ["password"], "password": { "user": user } } });
    if let Some(id) = section.non_empty(Name::new("project_id").formerly("tenant_id"))? {
        login["scope"] = json!({ "project": { "id": id } });
    } else if let Some(name) = section.non_empty(Name::new("project_name").formerly("tenant_name"))? {
        login["scope"] = json!({ "project": { "name": name, "domain": domain_of(section, "project")? } });
    } else if let Some(domain) = reference(section, "domain")? {
        login["scope"] = json!({ "domain": domain });
    } else if let Some(id) = section.non_empty("trust_id")? {
        login["scope"] = json!({ "OS-TRUST:trust": { "id": id } });
    } else if section.non_empty("system_scope")?.is_some() {
        login["scope"] = json!({ "system": { "all": true } });
    }
    Ok(login)
}

fn application_login(section: &Section<'_>) -> Result<Value, ConfError> {
    let mut credential =
        reference(section, "application_credential")?.ok_or_else(|| missing(section, "application_credential_id"))?;
    if credential.get("name").is_some() {
        credential["user"] = user(section)?;
    }
    credential["secret"] = required(section, "application_credential_secret")?.into();
    Ok(json!({ "identity": { "methods": ["application_credential"], "application_credential": credential } }))
}

fn user(section: &Section<'_>) -> Result<Value, ConfError> {
    if let Some(id) = section.non_empty("user_id")? {
        return Ok(json!({ "id": id }));
    }
    let name = section.non_empty(Name::new("username").formerly("user_name"))?;
    Ok(json!({ "name": name.ok_or_else(|| missing(section, "username"))?, "domain": domain_of(section, "user")? }))
}

fn domain_of(section: &Section<'_>, owner: &str) -> Result<Value, ConfError> {
    (reference(section, &format!("{owner}_domain"))?.or(reference(section, "default_domain")?))
        .ok_or_else(|| missing(section, &format!("{owner}_domain_name")))
}

/// `<thing>_id` or `<thing>_name`, as Keystone takes it.
fn reference(section: &Section<'_>, thing: &str) -> Result<Option<Value>, ConfError> {
    for key in ["id", "name"] {
        if let Some(value) = section.non_empty(&format!("{thing}_{key}"))? {
            return Ok(Some(json!({ key: value })));
        }
    }
    Ok(None)
}

fn url(section: &Section<'_>, key: &str) -> Result<Option<Url>, ConfError> {
    let parse = |text: String| {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| section.invalid(key, "must be an http:// or https:// URL"))
    };
    section.non_empty(key)?.map(parse).transpose()
}

fn required(section: &Section<'_>, key: &str) -> Result<String, ConfError> {
    section.non_empty(key)?.ok_or_else(|| missing(section, key))
}

fn missing(section: &Section<'_>, key: &str) -> ConfError {
    section.invalid(key, "must be set for this auth_type")
}
