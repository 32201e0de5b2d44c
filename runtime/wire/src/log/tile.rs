//! The paths of C2SP tlog-tiles.

use std::ops::Range;

const FULL_WIDTH: u64 = 256;

/// A row of up to 256 hashes of the tree, or of as many entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// `None` for a bundle of entries.
    pub level: Option<u32>,
    index: u64,
    width: u64,
}

impl Tile {
    /// Reads what follows `tile/`, such as `0/x001/234.p/17`. Each tile has only one spelling.
    pub fn parse(path: &str) -> Option<Self> {
        let (level, rest) = path.split_once('/')?;
        let (index, width) = rest.split_once(".p/").unwrap_or((rest, "256"));
        let tile = Self {
            level: if level == "entries" { None } else { Some(level.parse().ok()?) },
            index: index.replace(['x', '/'], "").parse().ok()?,
            width: width.parse().ok().filter(|width| (1..=FULL_WIDTH).contains(width))?,
        };
        (tile.path() == path).then_some(tile)
    }

    /// The positions below each of its hashes. `None` if a log of this size does not have them all.
    pub fn spans(self, log_size: u64) -> Option<impl Iterator<Item = Range<u64>>> {
        let step = FULL_WIDTH.checked_pow(self.level.unwrap_or(0))?;
        let first = self.index.checked_mul(FULL_WIDTH)?;
        let end = first.checked_add(self.width)?;
        (end.checked_mul(step)? <= log_size)
            .then(|| (first..end).map(move |place| place * step..(place + 1) * step))
    }

    fn path(self) -> String {
        let mut index = format!("{:03}", self.index % 1000);
        let mut rest = self.index / 1000;
        while rest > 0 {
            index = format!("x{:03}/{index}", rest % 1000);
            rest /= 1000;
        }
        let level = self.level.map_or("entries".to_owned(), |level| level.to_string());
        match self.width {
            FULL_WIDTH => format!("{level}/{index}"),
            width => format!("{level}/{index}.p/{width}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_has_one_spelling_and_lies_within_the_log() {
        let tile = Tile::parse("1/x001/x234/067.p/17").unwrap();
        assert_eq!(tile, Tile { level: Some(1), index: 1_234_067, width: 17 });
        for wrong in
            ["0/0", "00/000", "0/x000/001", "0/000.p/0", "0/000.p/256", "0/001/002", "+0/000"]
        {
            assert_eq!(Tile::parse(wrong), None, "{wrong}");
        }
        let count = |path, size| Tile::parse(path).unwrap().spans(size).map(Iterator::count);
        assert_eq!(count("1/001.p/17", 70_000), Some(17));
        assert_eq!([count("1/001.p/18", 70_000), count("63/000", u64::MAX)], [None; 2]);
    }
}
