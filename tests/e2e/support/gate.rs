use std::sync::{Arc, Condvar, Mutex};

/// Holds a test server's requests until the test drops it.
#[derive(Default)]
pub struct Gate(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    opened: Condvar,
}

#[derive(Default)]
struct State {
    is_open: bool,
    arrivals: usize,
}

impl Gate {
    /// For the server: a function that returns once the gate is dropped.
    pub fn waiter(&self) -> impl Fn() + Send + Sync + use<> {
        let shared = self.0.clone();
        move || {
            let mut state = shared.state.lock().unwrap();
            state.arrivals += 1;
            drop(shared.opened.wait_while(state, |state| !state.is_open).unwrap());
        }
    }

    pub fn arrivals(&self) -> usize {
        self.0.state.lock().unwrap().arrivals
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().is_open = true;
        self.0.opened.notify_all();
    }
}
