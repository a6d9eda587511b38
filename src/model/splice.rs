//! A text that is stored as its difference from another, so that the two take the memory of one.

use std::sync::Arc;

/// `base` with one stretch replaced. No `Debug`: it may be a Secret's.
#[derive(Clone, Default)]
pub struct Splice {
    base: Arc<str>,
    middle: Box<str>,
    /// How many bytes of `base` come before `middle`, and how many after it.
    head: u32,
    tail: u32,
}

impl Splice {
    pub fn new(text: &str, base: &Arc<str>) -> Self {
        let same = |(a, b): &(u8, u8)| a == b;
        let head = text.floor_char_boundary(text.bytes().zip(base.bytes()).take_while(same).count());
        let rest = &text[head..];
        let of_base = &base[head..];
        let tail = rest.bytes().rev().zip(of_base.bytes().rev()).take_while(same).count();
        let (middle, tail) = rest.split_at(rest.ceil_char_boundary(rest.len() - tail));
        match (head.try_into(), tail.len().try_into()) {
            (Ok(head), Ok(tail)) => Self { base: base.clone(), middle: middle.into(), head, tail },
            _ => Self { middle: text.into(), ..Self::default() },
        }
    }

    pub fn text(&self) -> String {
        [&self.base[..self.head as usize], &self.middle, &self.base[self.base.len() - self.tail as usize..]].concat()
    }

    pub fn len(&self) -> usize {
        self.head as usize + self.middle.len() + self.tail as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl PartialEq for Splice {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.text() == other.text()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_whatever_its_base() {
        let mut dice = fastrand::Rng::with_seed(1);
        // These share first or last bytes.
        let mut text =
            || (0..dice.usize(..6)).filter_map(|_| dice.choice(['a', 'b', 'é', 'è', '©', '🌳'])).collect::<String>();
        for _ in 0..20_000 {
            let base = text();
            let text = text();
            let splice = Splice::new(&text, &base.into());
            assert_eq!((splice.text(), splice.len()), (text.clone(), text.len()));
        }
    }

    #[test]
    fn only_the_difference_is_stored() {
        assert_eq!(&*Splice::new("data, labels, name", &"data, name".into()).middle, "labels, ");
    }
}
