//! A model of a user's own state, as the manual shows it.

use greenroom_model::Client;
use greenroom_sim::loom::{Model, spawn};
use loom::sync::{Arc, Mutex};

#[test]
fn a_users_lock_orders_donations() {
    Model::default().check(|client| {
        let (_promise, event) = client.promise();
        let weights = Arc::new(Mutex::new(client.device(0).unwrap().zeros("f32[4]").unwrap()));
        let update = move || {
            let mut held = weights.lock().unwrap();
            *held = held.donate_after(&event).unwrap();
        };
        let other = spawn(update.clone());
        update();
        other.join();
    });
}

fn update_outside_the_lock(client: &Client) {
    let (_promise, event) = client.promise();
    let weights = Arc::new(Mutex::new(client.device(0).unwrap().zeros("f32[4]").unwrap()));
    let update = move || {
        let current = weights.lock().unwrap().clone();
        let moved = current.donate_after(&event).unwrap();
        *weights.lock().unwrap() = moved;
    };
    let other = spawn(update.clone());
    update();
    other.join();
}

/// A failed model leaves loom unable to run destructors, so this one fails in a process of its own.
#[test]
fn a_lock_that_is_dropped_too_soon_is_found() {
    const NAME: &str = "user::a_lock_that_is_dropped_too_soon_is_found";
    if std::env::var_os(NAME).is_some() {
        return Model::default().check(update_outside_the_lock);
    }
    let mut itself = std::process::Command::new(std::env::current_exe().unwrap());
    let output = itself.args([NAME, "--nocapture"]).env(NAME, "1").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("was donated at"));
}
