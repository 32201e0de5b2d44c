//! Requests and responses: how the bytes are split changes nothing, and what is read can be written.

use agtp_wire::{Decoder, FrameLimits, Request, Response};
use bytes::BytesMut;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    super::texts(&[
        "AGTP/1.0 SET /agents/a/notes/b?c=d\r\nAgent-ID: 00\r\nContent-Length: 2\r\n\r\n{}AGTP/1.0 DESCRIBE\r\n\r\n",
        "AGTP/1.0 200 OK\r\nContinuation-Token: 1\r\nContent-Length: 1\r\n\r\n1",
    ])
}

pub(super) fn check(input: &[u8]) -> bool {
    holds(input, Decoder::<Request>::decode, Request::encode)
        | holds(input, Decoder::<Response>::decode, Response::encode)
}

fn holds<M: PartialEq + std::fmt::Debug, E>(
    input: &[u8],
    decode: impl Fn(&mut Decoder<M>, &mut BytesMut) -> Result<Option<M>, E>,
    encode: impl Fn(&M, &mut Vec<u8>),
) -> bool {
    let read = |input: &[u8], piece: usize, limits| {
        let (mut decoder, mut buffer, mut messages) =
            (Decoder::new(limits), BytesMut::new(), Vec::new());
        let ended = input.chunks(piece).try_for_each(|piece| {
            buffer.extend_from_slice(piece);
            while let Some(message) = decode(&mut decoder, &mut buffer)? {
                messages.push(message);
            }
            Ok::<_, E>(())
        });
        (messages, ended.is_ok())
    };
    let mut tight = FrameLimits::default();
    (tight.header_bytes, tight.header_fields, tight.path_bytes, tight.body_bytes) =
        (512, 12, 64, 256);
    let whole = read(input, usize::MAX, tight);
    assert_eq!(whole, read(input, 1 + input.len() % 7, tight));
    let mut written = Vec::new();
    whole.0.iter().for_each(|message| encode(message, &mut written));
    assert_eq!(read(&written, usize::MAX, FrameLimits::default()).0, whole.0);
    !whole.0.is_empty()
}
