//! The example on a simulated cluster.

use std::sync::Mutex;

use greenroom::sim::{Cluster, explore};

use crate::corpus::Corpus;
use crate::rank::Job;
use crate::{compare, simulate};

#[test]
fn the_losses_match_one_device_after_a_rank_is_lost() {
    let corpus = Corpus::new("abracadabra");
    explore(3, |client| {
        let said = Mutex::new(String::new());
        let say = |line: std::fmt::Arguments<'_>| {
            *said.lock().unwrap() += &format!("{line}\n");
            Ok(())
        };
        let job = Job { corpus: &corpus, steps: 14, kill_at: 12, say: &say };
        let mut losses = simulate(&Cluster::new(2, 1), &job)?;
        let said = said.lock().unwrap().clone();
        assert!(
            said.contains("rank 1 is killed") && said.contains("resuming from the checkpoint of step 10"),
            "{said}"
        );
        compare(client, &job, &losses)?;
        let exact = losses.clone();
        losses[13] += 0.01;
        assert!(compare(client, &job, &losses).is_err());
        Ok(exact)
    });
}
