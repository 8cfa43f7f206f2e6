//! Runs of actions that meet a narrow moment, which chance alone would seldom find.

use fastrand::Rng;

use super::action::Action;
use super::action::words::*;

const SETTLE: Action = Wait(15_000);
const A_MAP: &str = "ConfigMap/shop/a";
const LOGIN: &str = "Secret/shop/login";
const WEB: &str = "Deployment/shop/web";
const HOOK: &str = "Job/shop/hook";
const MIGRATE: &str = "Job/shop/migrate";

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// `app` probably declares `object`.
pub fn race(rng: &mut Rng, app: &'static str, object: &'static str) -> Vec<Action> {
    let (value, moment) = (rng.u8(5..8), Wait(rng.u64(..1500)));
    let (put, omit) = (|object| Git(A, Put(app, object, value, Plain)), Git(A, Omit(app, object)));
    let (hand, hold) = (pick(rng, &[Change, Delete]), Trueup(A, pick(rng, &[Suspend(app), SuspendAll, Rollback(app)])));
    let late_read = Arm(A, Reads, rng.u8(..6), ReplyLate(25));
    let crash = pick(rng, &[CrashAfter, CrashAfter, ReplyLost, OutlivesLease]);
    match rng.u8(..17) {
        // A hold comes in the middle of a rollout.
        0 => vec![Arm(A, Applies, 0, ReplyLate(6)), put(A_MAP), put(WEB), moment, hold, SETTLE, put(object)],
        // A hold outlasts the loss of what stores it.
        1 | 2 => {
            let loss = pick(rng, &[DamageRecord(app), DamageRecord(app), LoseRecord(app), DeleteStateNamespace]);
            let pause = pick(rng, &[Wait(0), Wait(40_000)]);
            vec![put(object), SETTLE, hold, SETTLE, Inject(A, loss), pause, Inject(A, Crash(1)), Kubectl(hand, object)]
        }
        // The facts for a delete grow old.
        3 => vec![put(A_MAP), put(WEB), SETTLE, late_read, Git(A, Omit(app, WEB)), Wait(3000), Kubectl(AddData, WEB)],
        // Another object takes the name of one that is to be deleted.
        4 => vec![Arm(A, Reads, rng.u8(..4), Raced(Replace)), omit],
        // Two installations reach for one object at once.
        5 => vec![put(A_MAP), Git(B, Put(app, A_MAP, value, Plain)), SETTLE, Git(A, Omit(app, A_MAP)), put(WEB)],
        // A hook or a Job ends while no writer watches.
        6 => {
            let (hook, quirk) = (pick(rng, &[Pre, Post]), pick(rng, &[Plain, Expires]));
            vec![Arm(A, pick(rng, &[Applies, Saves]), rng.u8(..3), crash), Git(A, PutHook(app, HOOK, hook, quirk))]
        }
        7 => vec![Git(A, Put(app, MIGRATE, value, Expires)), moment, Inject(A, Crash(16))],
        // A change falls between a watch and the next.
        8 => vec![late_read, Inject(A, BreakWatches), Wait(150), Kubectl(hand, object), SETTLE],
        // Git fails in the middle of a hook.
        9 => {
            let [broken, mended] = [true, false].map(|is_on| Git(A, Set(app, Broken(is_on))));
            vec![Git(A, PutHook(app, HOOK, Pre, Slow)), Wait(5000), broken, Wait(30_000), mended]
        }
        // A request is carried out, and its writer dies before the answer.
        10 => {
            let ask = pick(rng, &[Rollback(app), PruneAll]);
            vec![omit, put(A_MAP), SETTLE, Arm(A, Saves, rng.u8(..3), pick(rng, &[CrashBefore, crash])), Trueup(A, ask)]
        }
        // The check before a deletion ends while the commit that takes it back is being examined.
        11 => {
            let (check, slow) = (Arm(A, Reads, rng.u8(..2), ReplyLate(6)), Inject(A, SlowRenders(2)));
            vec![
                put(A_MAP),
                put(WEB),
                SETTLE,
                check,
                Git(A, Omit(app, A_MAP)),
                Wait(rng.u64(5200..6000)),
                slow,
                put(A_MAP),
            ]
        }
        // A second apply of a Job arrives after the Job has expired.
        12 => vec![
            Arm(A, Applies, 0, CrashAfter),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put(app, MIGRATE, value, Expires)),
        ],
        // A hook that is not deleted first has the name of the other installation's object.
        13 => vec![put(LOGIN), SETTLE, Git(B, PutHook(app, LOGIN, Pre, Expires))],
        // An old apply lands just after the new one.
        14 => {
            let newer = Git(A, Put(app, A_MAP, value + 1, Plain));
            vec![Arm(A, Applies, 0, Strays(2)), put(A_MAP), Wait(rng.u64(1400..2000)), newer]
        }
        // A rollback is stored, and its writer dies before the answer.
        15 => {
            let [second, third] = [1, 2].map(|more| Git(A, Put(app, A_MAP, value + more, Plain)));
            let dies = Arm(A, Saves, rng.u8(1..4), CrashAfter);
            vec![put(A_MAP), SETTLE, second, SETTLE, third, SETTLE, dies, Trueup(A, Rollback(app))]
        }
        // An object returns to git as it is being deleted.
        _ => vec![Arm(A, Reads, rng.u8(..5), ReplyLate(6)), omit, Wait(3000), put(object)],
    }
}
