//! What kind of value a key is, so that text such as `"42"` can name a key that is a number.

use std::any::type_name;
use std::hash::{Hash, Hasher};

use crate::KeyId;

/// How a key hashes. A newtype hashes as its contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    /// A string.
    Text,
    /// An integer of so many bytes.
    Integer(usize),
    /// Anything else, such as a tuple.
    Other,
}

impl KeyType {
    /// The type of `K`, if it is a string or a primitive integer. Only a value can tell for others.
    pub fn of<K: ?Sized>() -> Option<Self> {
        match type_name::<K>().trim_start_matches('&') {
            name if name == "str" || name == type_name::<String>() => Some(Self::Text),
            "usize" | "isize" => Some(Self::Integer(size_of::<usize>())),
            name => Some(Self::Integer(name.strip_prefix(['u', 'i'])?.parse::<usize>().ok()? / 8)),
        }
    }

    /// The type of `key`, from what it writes to a hasher.
    pub fn of_value(key: &(impl Hash + ?Sized)) -> Self {
        let mut writes = Writes::default();
        key.hash(&mut writes);
        match writes.0[..] {
            [None, Some(1)] => Self::Text,
            [Some(bytes)] => Self::Integer(bytes),
            _ => Self::Other,
        }
    }

    /// The id of the key that `text` spells, or why it spells none.
    pub fn id(known: Option<Self>, text: &str) -> Result<KeyId, &'static str> {
        let number = text.parse().or_else(|_| text.parse().map(i128::cast_unsigned)).ok();
        match (known, number) {
            (Some(Self::Text), _) | (None, None) => Ok(KeyId::of(text)),
            (None, Some(_)) => {
                Err("the key may be text or a number: name it by `KeyId::of` its value")
            }
            (Some(Self::Integer(bytes)), number) => {
                let id = number.and_then(|number| integer_id(bytes, number));
                id.ok_or("the key is a number, and the name is none that fits its type")
            }
            (Some(Self::Other), _) => {
                Err("the key is neither text nor a number: name it by `KeyId::of` its value")
            }
        }
    }
}

/// A signed integer hashes as the unsigned one with the same bits.
fn integer_id(bytes: usize, number: u128) -> Option<KeyId> {
    let spare = 128 - 8 * bytes;
    let bits = number << spare >> spare;
    let fits =
        bits == number || ((number << spare).cast_signed() >> spare).cast_unsigned() == number;
    fits.then(|| match bytes {
        1 => KeyId::of(&(bits as u8)),
        16 => KeyId::of(&bits),
        _ => KeyId::of(&(bits as u64)),
    })
}

/// The size of each integer that was written, and `None` for each run of bytes.
#[derive(Default)]
struct Writes(Vec<Option<usize>>);

macro_rules! write_integers {
    ($($method:ident $integer:ty),*) => {$(
        fn $method(&mut self, _: $integer) {
            self.0.push(Some(size_of::<$integer>()));
        }
    )*};
}

impl Hasher for Writes {
    fn finish(&self) -> u64 {
        0
    }

    fn write(&mut self, _: &[u8]) {
        self.0.push(None);
    }

    write_integers!(write_u8 u8, write_u16 u16, write_u32 u32, write_u64 u64, write_u128 u128, write_usize usize);
}
