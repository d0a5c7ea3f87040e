use super::*;

impl Rig {
    /// Runs an op whose job fails with `error`.
    fn fail_a_job(&mut self, error: &Error) {
        self.send(COMPUTE, "job", None);
        let Some(Step::Issue(issue)) = self.next_step(false) else { panic!("the job is next") };
        self.finish_step(Ok(()), Some((issue.op, Err(error.clone()))));
        self.settle();
    }

    fn unread(&self) -> Vec<&str> {
        self.unread_failures().map(Error::message).collect()
    }
}

fn finding(message: &str) -> Error {
    Error::new(ErrorKind::Finding, message).at(here())
}

#[test]
fn a_failure_of_the_device_is_kept_once_until_it_is_read() {
    let mut rig = Rig::new();
    let [known, race, leak] = ["known", "race", "leak"].map(finding);
    known.mark_read();
    for failure in [&error("the caller's own"), &known, &race, &race, &leak] {
        rig.fail_a_job(failure);
    }
    assert_eq!((rig.unread(), rig.unread.len()), (vec!["race", "leak"], 2));
    race.mark_read();
    assert_eq!(rig.unread(), ["leak"]);
    rig.fail_a_job(&Error::new(ErrorKind::Finding, "leak").at(here()));
    rig.fail(Error::new(ErrorKind::DeviceFault, "fault"));
    assert_eq!(rig.unread(), ["device 0 is lost for good: fault", "leak", "leak"]);
}

#[test]
fn only_the_first_failures_are_kept_and_one_that_is_read_makes_room() {
    let mut rig = Rig::new();
    let failures = Vec::from_iter((0..10).map(|number| finding(&number.to_string())));
    failures[..9].iter().for_each(|failure| rig.fail_a_job(failure));
    failures[0].mark_read();
    rig.fail_a_job(&failures[9]);
    assert_eq!(rig.unread(), ["1", "2", "3", "4", "5", "6", "7", "9"]);
}
