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

#[test]
fn a_rank_may_be_lost_in_the_first_step_or_the_last_unless_it_is_alone() {
    let corpus = Corpus::new("abracadabra");
    for (ranks, kill_at) in [(2, 1), (2, 2), (1, 1)] {
        explore(3, |client| {
            let job = Job { corpus: &corpus, steps: 2, kill_at, say: &|_| Ok(()) };
            compare(client, &job, &simulate(&Cluster::new(ranks, 1), &job)?).map(drop)
        });
    }
}
