//! The parts that keys are made of, and their bytes.

use agtp_model::{AgentId, Digest, Timestamp};

/// A value that can be a key, or a part of one. Parts are joined with nothing between them, so a
/// part of varying length must come last.
pub trait KeyPart: Sized {
    /// What a caller gives to make a key: `&str` for a `String`, and mostly the value itself.
    type Borrowed<'a>;

    /// Appends the part to a key.
    fn write(part: Self::Borrowed<'_>, key: &mut Vec<u8>);

    /// Takes the part from the front of a key.
    fn read(key: &mut &[u8]) -> Option<Self>;
}

fn take<const N: usize>(key: &mut &[u8]) -> Option<[u8; N]> {
    let (part, rest) = key.split_first_chunk()?;
    *key = rest;
    Some(*part)
}

macro_rules! fixed_length_part {
    ($type:ty, $to_bytes:expr, $from_bytes:expr) => {
        impl KeyPart for $type {
            type Borrowed<'a> = Self;

            fn write(part: Self, key: &mut Vec<u8>) {
                key.extend($to_bytes(part));
            }

            fn read(key: &mut &[u8]) -> Option<Self> {
                take(key).map($from_bytes)
            }
        }
    };
}

fixed_length_part!((), |()| [0_u8; 0], |[]| ());
fixed_length_part!(bool, |flag| [u8::from(flag)], |[byte]| byte != 0);
fixed_length_part!(u8, u8::to_be_bytes, u8::from_be_bytes);
fixed_length_part!(u32, u32::to_be_bytes, u32::from_be_bytes);
fixed_length_part!(i64, i64::to_be_bytes, i64::from_be_bytes);
fixed_length_part!(AgentId, |id: AgentId| id.0, AgentId);
fixed_length_part!(Digest, |digest: Digest| digest.0, Digest);
// Big-endian, so that earlier times sort first.
fixed_length_part!(Timestamp, |time: Timestamp| time.unix_micros().max(0).to_be_bytes(), |bytes| {
    Timestamp::from_unix_micros(i64::from_be_bytes(bytes))
});

impl KeyPart for Vec<u8> {
    type Borrowed<'a> = &'a [u8];

    fn write(part: &[u8], key: &mut Vec<u8>) {
        key.extend(part);
    }

    fn read(key: &mut &[u8]) -> Option<Self> {
        Some(std::mem::take(key).to_vec())
    }
}

impl KeyPart for String {
    type Borrowed<'a> = &'a str;

    fn write(part: &str, key: &mut Vec<u8>) {
        key.extend(part.as_bytes());
    }

    fn read(key: &mut &[u8]) -> Option<Self> {
        Some(Self::from_utf8_lossy(std::mem::take(key)).into_owned())
    }
}

/// A key of several parts. The rows that share its first part lie together.
pub trait CompoundKey: KeyPart {
    /// The first part.
    type First: KeyPart;
}

macro_rules! compound_key {
    ($($part:ident $place:tt),+) => {
        impl<$($part: KeyPart),+> KeyPart for ($($part),+) {
            type Borrowed<'a> = ($($part::Borrowed<'a>),+);

            fn write(parts: Self::Borrowed<'_>, key: &mut Vec<u8>) {
                $($part::write(parts.$place, key);)+
            }

            fn read(key: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(key)?),+))
            }
        }

        impl<$($part: KeyPart),+> CompoundKey for ($($part),+) {
            type First = A;
        }
    };
}

compound_key!(A 0, B 1);
compound_key!(A 0, B 1, C 2);
