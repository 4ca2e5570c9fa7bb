//! One suite for both back ends, and what only one of them can show.

mod calls;
mod leases;
mod limits;
mod nats;
mod rig;
mod sqlite;

/// Runs each of a module's tests on both back ends.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::Rig::sqlite()).await;
            })*
        }
        mod on_nats {
            $(#[tokio::test]
            async fn $test() {
                let Some(rig) = super::Rig::nats("") else { return };
                super::$test(rig).await;
            })*
        }
    };
}
use on_both;
