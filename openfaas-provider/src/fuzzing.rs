//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use qfaas_api::json::Object;
use qfaas_api::openfaas::FunctionDeployment;

use self::check::{Check, check, text};
use crate::backend::container::user::User;
use crate::backend::usage;
use crate::http::{deployment, input::Query};

pub fn checks() -> Vec<Check> {
    let bodies = [
        r#"{"service":"f","Image":"a:1","namespace":"shop","envVars":{"A":"1","b":null},"secrets":["k",null]}"#,
        r#"{"service":"f","envProcess":"cat","limits":{"memory":"1e3","cpu":"5m"},"readOnlyRootFilesystem":true}"#,
    ];
    let files = "root:x:0:0::/root:/bin/sh\napp:x:100:101::/home/app:\n\napp:x:101:\nstaff:x:50:app,other";
    vec![
        check("deployment", deployments, &bodies),
        check("image-user", users, &["app", "100:staff", ""].map(|user| format!("{user}\n\n{files}"))),
        check("process-stat", process_names, &["python3", "a) S 1 2 (b"]),
    ]
}

/// What the API has read, serde writes in a form that it reads alike.
fn deployments(input: &[u8]) -> Option<()> {
    let read = |body: &[u8]| deployment::read(Object::parse(body).ok()?, &Query::default()).ok();
    let (id, spec) = read(input)?;
    let written =
        serde_json::to_vec(&FunctionDeployment { service: id.name().to_owned(), spec: spec.clone() });
    assert_eq!(read(&written.expect("a deployment in JSON")), Some((id, spec)));
    Some(())
}

/// An image's `USER`, its `/etc/passwd` and its `/etc/group`, with an empty line between them.
fn users(input: &[u8]) -> Option<()> {
    let mut parts = text(input)?.splitn(3, "\n\n");
    let (written, passwd, groups) = (parts.next()?, parts.next()?, parts.next()?);
    let user = User::resolve(written, passwd, groups).ok()?;
    assert!(user.groups.iter().chain([&user.uid]).all(|id| i32::try_from(*id).is_ok()));
    assert!(user.groups[0] == user.gid && !user.home.is_empty());
    // Nobody becomes root by a mistake.
    let (name, is_zero) = (written.split(':').next()?, |id: &str| id.parse() == Ok(0));
    let is_roots =
        |line: &str| line.split(':').nth(2).is_some_and(is_zero) && line.split(':').next() == Some(name);
    assert!(user.uid != 0 || ["", "root"].contains(&name) || is_zero(name) || passwd.lines().any(is_roots));
    Some(())
}

/// A function chooses its processes' names, and none may change their figures.
fn process_names(input: &[u8]) -> Option<()> {
    let figures = b") S 1 7 7 0 -1 4194560 90 0 0 0 10 20 300 400 20 0 1 0 555 1048576 66 1 1\n";
    assert_eq!(usage::parse(&[b"7 (", input, figures].concat()), Some((730, 66)));
    Some(())
}
