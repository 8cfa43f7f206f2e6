//! Keeps what an issuer gave until it expires or is refused, so that many apps share one run of a helper.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use trueup_core::manifest::Digest;

use super::secret::{Issuer, Login};
use crate::source::{Outcome, locked};

/// For a secret that does not say when it expires.
const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// A fetch that starts with a token should be able to end with it.
const MARGIN: SignedDuration = SignedDuration::from_mins(1);

type Slot = Arc<Mutex<Option<Kept>>>;

struct Kept {
    /// None if the issuer has no login for the host.
    result: Outcome<Option<Login>>,
    until: Timestamp,
}

static SLOTS: LazyLock<Mutex<HashMap<Digest, Slot>>> = LazyLock::new(Mutex::default);

fn slot(issuer: &Issuer) -> Slot {
    locked(&SLOTS).entry(issuer.key).or_default().clone()
}

/// The `exp` of a JSON Web Token, which many clouds' tokens are.
fn expiry_in(secret: &str) -> Option<Timestamp> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(secret.split('.').nth(1)?).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

fn keep_until(result: &Outcome<Option<Login>>, took: Duration, now: Timestamp) -> Timestamp {
    let lifetime = match result {
        Ok(Some(login)) => match login.expires.or_else(|| expiry_in(&login.secret)) {
            Some(expires) => now.duration_until(expires) - (now.duration_until(expires) / 2).min(MARGIN),
            None => DEFAULT_LIFETIME,
        },
        Ok(None) => MARGIN,
        // The apps that waited for a helper which hung share its failure, and do not each wait again.
        Err(_) => took.try_into().unwrap_or_default(),
    };
    now.checked_add(lifetime).unwrap_or(now)
}

pub fn issued(issuer: Issuer, issue: impl FnOnce() -> Outcome<Option<Login>>) -> Outcome<Option<Login>> {
    let slot = slot(&issuer);
    let mut kept = locked(&slot);
    if let Some(kept) = kept.as_ref().filter(|kept| Timestamp::now() < kept.until) {
        return kept.result.clone();
    }
    let started = Instant::now();
    let result = issue().map(|login| login.map(|login| Login { issuer: Some(issuer), ..login }));
    *kept = Some(Kept { until: keep_until(&result, started.elapsed(), Timestamp::now()), result: result.clone() });
    result
}

impl Login {
    /// Forgets a login that was refused. Gives whether asking again may give another.
    pub fn discard(&self) -> bool {
        let Some(slot) = self.issuer.as_ref().map(slot) else { return false };
        // Another app may have replaced it already.
        locked(&slot).take_if(|kept| matches!(&kept.result, Ok(Some(login)) if login.secret == self.secret));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::fetch_failed;

    #[test]
    fn a_login_is_kept_until_shortly_before_it_expires() {
        let now = Timestamp::from_second(1_000_000).unwrap();
        let seconds = |result| keep_until(&result, Duration::from_secs(20), now).as_second() - now.as_second();
        let token = |exp: i64| {
            let claims = BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#));
            Ok(Some(Login::new(None, format!("head.{claims}.signature"))))
        };
        assert_eq!(seconds(token(1_003_600)), 3540);
        assert_eq!(seconds(token(1_000_010)), 5);
        assert!(seconds(token(999_000)) <= 0);
        assert_eq!(seconds(token(i64::MAX)), 600);
        assert_eq!(seconds(Ok(Some(Login::new(None, "opaque".into())))), 600);
        assert_eq!(seconds(Err(fetch_failed("it hung"))), 20);
    }
}
