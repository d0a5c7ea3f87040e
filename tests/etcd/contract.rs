//! What every store must do.

use std::time::Duration;

use greenroom::Result;
use greenroom::cluster::Store;

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub fn check(store: &dyn Store) -> Result<()> {
    let keys = ["a", "A", "a0", "a/b", "a.value", "a.value/b", "../up", "/a", "a//b", "sp ace%20é\n"];
    for key in keys {
        assert_eq!(store.get(key, TIMEOUT)?, None, "{key:?}");
        assert_eq!(store.insert(key, key.as_bytes(), TIMEOUT)?, key.as_bytes());
        assert_eq!(store.insert(key, b"late", TIMEOUT)?, key.as_bytes());
    }
    for value in [Vec::new(), (0..=255).cycle().take(200_000).collect()] {
        store.put("a", &value, TIMEOUT)?;
        assert!(
            store.get("a", TIMEOUT)?.as_ref() == Some(&value)
                && store.insert("a", b"late", TIMEOUT)? == value
        );
    }
    for round in 0..10 {
        let insert = |thread: u8| store.insert(&format!("race/{round}"), &[thread; 1000], TIMEOUT);
        let winners = std::thread::scope(|scope| {
            [0, 1, 2, 3].map(|thread| scope.spawn(move || insert(thread))).map(|it| it.join().unwrap())
        });
        assert!(
            winners[0].as_ref().is_ok_and(|winner| winner.len() == 1000)
                && winners.iter().all(|winner| *winner == winners[0])
        );
    }
    for _ in 0..2 {
        store.remove_folder("a", TIMEOUT)?;
    }
    for key in keys {
        assert_eq!(store.get(key, TIMEOUT)?.is_none(), key.starts_with("a/"), "{key:?}");
    }
    assert_eq!(store.insert("a/b", b"again", TIMEOUT)?, b"again");
    Ok(())
}
