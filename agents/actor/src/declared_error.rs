//! The errors that an endpoint declares, and their names on the wire.

use std::fmt;

/// The errors that an endpoint declares. [`declare_errors!`](crate::declare_errors) writes it.
pub trait DeclaredError: fmt::Display + Copy + 'static {
    /// Each of them.
    const ALL: &'static [Self];

    /// This error's name. On the wire it is in snake case.
    fn name(&self) -> &'static str;
}

/// Declares an endpoint's errors, each with its explanation. `SoldOut` is `sold_out` on the wire.
#[macro_export]
macro_rules! declare_errors {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident { $($variant:ident = $text:literal),* $(,)? }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $(#[doc = $text] $variant),*
        }

        impl $crate::DeclaredError for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),*];

            fn name(&self) -> &'static str {
                match *self { $(Self::$variant => stringify!($variant)),* }
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, _f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                match *self { $(Self::$variant => _f.write_str($text)),* }
            }
        }

        impl ::std::error::Error for $name {}
    };
}

declare_errors! {
    /// The errors of an endpoint that declares none.
    pub enum NoError {}
}

/// The `reason` of each of an endpoint's errors.
pub(crate) fn reasons<E: DeclaredError>() -> Vec<String> {
    E::ALL.iter().map(|error| snake_case(error.name())).collect()
}

pub(crate) fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for message in name.chars() {
        if message.is_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.extend(message.to_lowercase());
    }
    snake
}
