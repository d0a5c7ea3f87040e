//! Panics that the runtime keeps from spreading still fail an exploration.

use greenroom_model::{Client, Event, Result};

use crate::failure;

struct Bomb;

impl AsRef<[u8]> for Bomb {
    fn as_ref(&self) -> &[u8] {
        &[0]
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("unseen");
    }
}

#[test]
fn a_panic_in_a_function_given_to_the_runtime_fails_the_run() {
    let tests: [fn(&Client) -> Result<()>; 5] = [
        |client| {
            client.device(0)?.upload(&[1], [1])?.ready().on_ready(|_| panic!("unseen"));
            Ok(())
        },
        |_| {
            Event::succeeded().on_ready(|_| panic!("unseen"));
            Ok(())
        },
        |client| {
            let upload = client.device(0)?.memory().upload_as(&"i32[1]".parse()?);
            upload.on_done(|| panic!("unseen")).copy(&[1]).map(drop)
        },
        |client| client.device(0)?.upload(&[1u8], [1])?.write_bytes(0, Bomb).map(drop),
        |client| {
            let x = client.device(0)?.upload(&[1], [1])?;
            drop(x.download_lazily::<i32, Vec<i32>, _>(|_| async { panic!("unseen") }));
            Ok(())
        },
    ];
    for test in tests {
        let error = failure(test);
        assert!(error.message().ends_with("panicked: unseen"), "{error}");
    }
}
