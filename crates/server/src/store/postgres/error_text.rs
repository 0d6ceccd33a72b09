//! The driver's errors in words for the user.

/// The details of a refusal are left out, since they may quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) if cause.to_string() == "password missing" => {
            "it asks for a password; set PGPASSWORD, or add a line to ~/.pgpass, which must have mode 600".into()
        }
        (None, Some(cause)) if cause.to_string().contains("UnsupportedCertVersion") => {
            "its certificate is of X.509 version 1, which cannot be checked; issue one with a subjectAltName".into()
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
