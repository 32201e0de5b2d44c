use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const SMALL: FrameLimits =
    FrameLimits { header_bytes: 400, header_fields: 6, path_bytes: 60, body_bytes: 80 };

/// Feeds the bytes in pieces of the given lengths, and returns all that came out.
fn decode_in_pieces(mut bytes: &[u8], lengths: &[usize]) -> (Vec<Request>, Option<FrameError>) {
    let mut decoder = Decoder::<Request>::new(SMALL);
    let mut buffer = BytesMut::new();
    let mut requests = Vec::new();
    for length in lengths.iter().copied().chain([usize::MAX]) {
        buffer.extend_from_slice(bytes.split_off(..length.min(bytes.len())).unwrap());
        loop {
            match decoder.decode(&mut buffer) {
                Ok(Some(request)) => requests.push(request),
                Ok(None) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
        assert!(buffer.len() < SMALL.header_bytes, "the decoder must refuse, not hoard");
    }
    (requests, None)
}

fn request() -> impl Strategy<Value = Request> {
    let fields = vec(("X-[a-z]{1,8}", "[ -~é]{0,16}"), 0..5);
    ("[A-Z]{3,9}", "(/[a-z0-9%?=&/]{0,30})?", fields, vec(any::<u8>(), 0..80)).prop_map(
        |(method, target, fields, body)| {
            let mut request = Request::new(&method, &target).unwrap();
            fields.iter().for_each(|(name, value)| request.headers.append(name, value).unwrap());
            request.body = body.into();
            request
        },
    )
}

fn encode_all(requests: &[Request]) -> Vec<u8> {
    let mut bytes = Vec::new();
    requests.iter().for_each(|request| request.encode(&mut bytes));
    bytes
}

/// Pure noise rarely gets past the first line, so this also strings protocol words together
/// and damages valid streams.
fn hostile_bytes() -> impl Strategy<Value = Vec<u8>> {
    let words = [
        "AGTP/1.0 ",
        "QUERY",
        "200",
        " ",
        "/",
        "#",
        "\r\n",
        "\r\n",
        "\n",
        "\r",
        ":",
        "Content-Length: ",
        "7",
        "\0",
    ];
    let damage = vec((any::<prop::sample::Index>(), any::<u8>()), 1..4);
    prop_oneof![
        vec(any::<u8>(), 0..600),
        vec(any::<u8>(), 0..600).prop_map(|noise| [VERSION.as_bytes(), &noise].concat()),
        vec(prop::sample::select(words.to_vec()), 0..90)
            .prop_map(|words| (VERSION.to_owned() + &words.concat()).into_bytes()),
        (vec(request(), 1..4), damage).prop_map(|(requests, damage)| {
            let mut bytes = encode_all(&requests);
            damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            bytes
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(4480),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn pipelined_requests_survive_any_split(requests in vec(request(), 1..4), lengths in vec(0..40_usize, 0..40)) {
        prop_assert_eq!(decode_in_pieces(&encode_all(&requests), &lengths), (requests, None));
    }

    #[test]
    fn any_bytes_give_one_result_however_they_are_split(bytes in hostile_bytes(), lengths in vec(0..20_usize, 0..60)) {
        prop_assert_eq!(decode_in_pieces(&bytes, &lengths), decode_in_pieces(&bytes, &[]));
    }

    #[test]
    fn whatever_reads_as_a_response_is_written_back_the_same(bytes in hostile_bytes()) {
        let decode = |bytes: &[u8]| Decoder::<Response>::new(FrameLimits::default()).decode(&mut bytes.into());
        if let Ok(Some(response)) = decode(&bytes) && response.status >= 100 {
            let mut again = Vec::new();
            response.encode(&mut again);
            prop_assert_eq!(decode(&again), Ok(Some(response)));
        }
    }
}

#[test]
fn each_fault_has_its_reason() {
    let field = |text: &str| format!("AGTP/1.0 QUERY /\r\n{text}\r\n\r\n");
    for (bytes, reason) in [
        ("GET / HTTP/1.1".to_owned(), "invalid-request-line"),
        ("AGTP/1.0 \r\n\r\n".to_owned(), "invalid-request-line"),
        ("AGTP/1.0 QUERY /a#b\r\n\r\n".to_owned(), "invalid-request-line"),
        ("AGTP/1.0 QUERY /a b\r\n\r\n".to_owned(), "invalid-request-line"),
        ("AGTP/1.0 QUERY /\n".to_owned(), "invalid-line-ending"),
        (format!("AGTP/1.0 QUERY /{}\r\n\r\n", "a".repeat(60)), "path-too-long"),
        (field("Content-Length: +1"), "invalid-content-length"),
        (field("Content-Length: 1\r\ncontent-length: 1"), "invalid-content-length"),
        (field("Content-Length: 81"), "body-too-large"),
        (field("Content-Length: 99999999999999999999999"), "body-too-large"),
        (field("Transfer-Encoding: chunked"), "invalid-header"),
        (field("Agent-ID: a\r\nAGENT-ID: b"), "invalid-header"),
        (field("A: b\r\n folded"), "invalid-header"),
        (field("A : b"), "invalid-header"),
        (field(&["A: b"; 7].join("\r\n")), "header-too-large"),
        (field(&"A".repeat(400)), "header-too-large"),
    ] {
        assert_eq!(
            decode_in_pieces(bytes.as_bytes(), &[]).1.map(|error| error.reason),
            Some(reason),
            "{bytes:?}"
        );
    }
}

#[test]
fn a_status_has_three_digits_and_no_leading_zero() {
    for (code, is_good) in [("200", true), ("002", false), ("+20", false), ("2000", false)] {
        let mut bytes = BytesMut::from(format!("AGTP/1.0 {code} OK\r\n\r\n").as_str());
        assert_eq!(
            Decoder::<Response>::new(FrameLimits::default()).decode(&mut bytes).is_ok(),
            is_good,
            "{code}"
        );
    }
}
