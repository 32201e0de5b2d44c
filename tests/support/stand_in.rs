//! A stand-in for a model, on loopback. It takes one line, `NAME KEY`, and answers with the number of
//! that question. It keeps what it was asked, and can be told to hold back its answers.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
    sync::{oneshot, watch},
};

const BACKLOG: u32 = 20_000;

pub(crate) struct StandIn {
    pub(crate) port: u16,
    book: Arc<watch::Sender<Book>>,
    /// Its thread ends when this is dropped.
    _alive: oneshot::Sender<()>,
}

#[derive(Default)]
struct Book {
    count: u64,
    asked: HashMap<String, Vec<Asked>>,
    held: HashSet<String>,
}

#[derive(Clone, Debug)]
#[allow(dead_code, reason = "benchmarks only count")]
pub(crate) struct Asked {
    pub(crate) key: String,
    pub(crate) answer: u64,
}

#[allow(dead_code, reason = "benchmarks only count")]
impl StandIn {
    /// Each answer takes `delay`.
    pub(crate) fn start(delay: Duration) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = {
            let _entered = runtime.enter();
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
            socket.listen(BACKLOG).unwrap()
        };
        let port = listener.local_addr().unwrap().port();
        let book = Arc::new(watch::Sender::<Book>::default());
        let shared = Arc::clone(&book);
        runtime.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                tokio::spawn(answer(stream, Arc::clone(&shared), delay));
            }
        });
        let (_alive, dropped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(dropped));
        Self { port, book, _alive }
    }

    /// How many questions it has had in all.
    pub(crate) fn count(&self) -> u64 {
        self.book.borrow().count
    }

    /// Each time that this name was asked.
    pub(crate) fn asked(&self, name: &str) -> Vec<Asked> {
        self.book.borrow().asked.get(name).cloned().unwrap_or_default()
    }

    pub(crate) fn hold(&self, name: &str) {
        self.book.send_modify(|book| _ = book.held.insert(name.to_owned()));
    }

    pub(crate) fn release(&self, name: &str) {
        self.book.send_modify(|book| _ = book.held.remove(name));
    }
}

async fn answer(stream: TcpStream, book: Arc<watch::Sender<Book>>, delay: Duration) -> Option<()> {
    let mut stream = BufReader::with_capacity(256, stream);
    let mut line = String::new();
    stream.read_line(&mut line).await.ok()?;
    let (name, key) = line.strip_suffix('\n')?.split_once(' ')?;
    let mut answer = 0;
    book.send_if_modified(|book| {
        book.count += 1;
        answer = book.count;
        book.asked.entry(name.to_owned()).or_default().push(Asked { key: key.to_owned(), answer });
        false
    });
    book.subscribe().wait_for(|book| !book.held.contains(name)).await.ok()?;
    tokio::time::sleep(delay).await;
    stream.write_all(format!("{answer}\n").as_bytes()).await.ok()
}
