//! How other threads and socket events reach a thread's idle set.

use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

pub struct Inbox<Connection>(Mutex<Mail<Connection>>);

pub struct Mail<Connection> {
    pub connections: Vec<Box<Connection>>,
    /// Slots whose socket is readable. The slot may hold another connection by now; a spurious wake-up is harmless.
    pub woken_slots: Vec<usize>,
    pub reader: Option<Waker>,
}

impl<Connection: Send + 'static> Inbox<Connection> {
    pub fn new() -> Self {
        Inbox(Mutex::new(Mail { connections: Vec::new(), woken_slots: Vec::new(), reader: None }))
    }

    pub fn push(&self, connection: Box<Connection>) {
        self.deliver(|mail| mail.connections.push(connection));
    }

    pub fn is_empty(&self) -> bool {
        let mail = self.0.lock();
        mail.connections.is_empty() && mail.woken_slots.is_empty()
    }

    pub fn lock(&self) -> parking_lot::MutexGuard<'_, Mail<Connection>> {
        self.0.lock()
    }

    pub fn waker_for(&'static self, slot: usize) -> Waker {
        Arc::new(SlotWaker { inbox: self, slot }).into()
    }

    fn deliver(&self, add: impl FnOnce(&mut Mail<Connection>)) {
        let mut mail = self.0.lock();
        add(&mut mail);
        let reader = mail.reader.take();
        drop(mail);
        reader.into_iter().for_each(Waker::wake);
    }
}

struct SlotWaker<Connection: 'static> {
    inbox: &'static Inbox<Connection>,
    slot: usize,
}

impl<Connection: Send> Wake for SlotWaker<Connection> {
    fn wake(self: Arc<Self>) {
        self.inbox.deliver(|mail| mail.woken_slots.push(self.slot));
    }
}
