//! A stand-in for a model's chat endpoint.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
};

use serde_json::{Value, json};

use crate::harness::with;

/// A chat endpoint that gives each request the HTTP response that `answer` makes of its body. It
/// reports each request's head and body. An empty response leaves the request waiting.
pub(crate) fn chat_endpoint(
    requests: usize,
    mut answer: impl FnMut(&Value) -> String + Send + 'static,
) -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (report, reports) = mpsc::channel();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut waiting = Vec::new();
        for socket in listener.incoming().take(requests) {
            let (mut socket, mut head) = (BufReader::new(socket.unwrap()), String::new());
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(socket.read_line(&mut head).unwrap(), 0);
            }
            let lowercase = head.to_lowercase();
            let length =
                lowercase.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let body: Value =
                serde_json::from_reader(socket.by_ref().take(length.parse().unwrap())).unwrap();
            let response = answer(&body);
            socket.get_mut().write_all(response.as_bytes()).unwrap();
            waiting.extend(response.is_empty().then_some(socket));
            report.send((head, body)).unwrap();
        }
    });
    (address, reports)
}

pub(crate) fn event(choice: Value) -> String {
    format!(
        "data: {}\n\n",
        json!({"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [with(choice, json!({"index": 0}))]})
    )
}

pub(crate) fn whole_stream(deltas: &[Value]) -> String {
    let events: String = deltas.iter().map(|delta| event(json!({"delta": delta}))).collect();
    format!("HTTP/1.0 200 OK\r\n\r\n: a comment\n\n{events}data: [DONE]\n\n")
}
