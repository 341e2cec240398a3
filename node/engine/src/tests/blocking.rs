use crate::Role;
use crate::testing::{Fixture, check};

#[test]
fn waiters_are_served_in_the_order_in_which_they_came() {
    check(
        r#"b> BLPOP other q 0 => (blocked)
        c> BLPOP q 0 => (blocked)
        d> BLPOP q 1 => (blocked)
        RPUSH q 1 2 => 2
        b> => ["q", "1"]
        c> => ["q", "2"]
        d> => (blocked)
        +1000ms
        d> => nil"#,
    );
}

#[test]
fn a_transaction_wakes_waiters_only_when_it_is_done_and_never_waits_itself() {
    check(
        "b> BLPOP q 0 => (blocked)
        MULTI
        RPUSH q 1
        BLPOP q 0
        BLPOP q 0
        EXEC => [1, [\"q\", \"1\"], nil]
        b> => (blocked)",
    );
}

#[test]
fn a_woken_client_waits_for_the_claim_that_served_it() {
    let mut fixture = Fixture::new();
    fixture.check("b> BLPOP q 0 => (blocked) \n RPUSH q 1");
    assert!(fixture.claimed);
    assert_eq!(fixture.last_logged(), "RPUSH q 1\nBLPOP q 0");
}

#[test]
fn a_demotion_answers_each_waiter_once() {
    let mut fixture = Fixture::new();
    fixture.check("BLPOP q r 0 => (blocked)");
    fixture.batch(|engine| engine.set_role(Role::Replica));
    let reply = fixture.run("");
    assert!(reply.starts_with("-UNBLOCKED") && reply.ends_with("replica?) (closed)"), "{reply}");
}

#[test]
fn a_wait_whose_reply_is_skipped_ends_in_silence() {
    check("CLIENT REPLY SKIP => \n BLPOP q 1 => (blocked) \n +1000ms \n PING => PONG");
    check("CLIENT REPLY SKIP => \n BLPOP q 0 => (blocked) \n b> RPUSH q x \n LLEN q => 0");
}

#[test]
fn a_job_that_was_not_collected_is_withheld_from_the_client_of_a_deposed_primary() {
    let mut fixture = Fixture::new();
    fixture.check("b> BLPOP q 0 => (blocked) \n RPUSH q job");
    fixture.batch(|engine| engine.withhold_pushes());
    fixture.check("b> => (closed) \n PING => PONG");
}
