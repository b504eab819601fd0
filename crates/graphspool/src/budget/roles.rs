//! Which columns are kept whole, and which are worth a ranking.

/// A row this narrow is hardly larger than its slot in a ranking.
const NARROW_BYTES: u64 = 8;
/// Each ranking takes a pass over the graph, so a column below this share of them all gets none.
const RANKED_SHARE: u64 = 256;

pub struct ColumnShape {
    pub rows: u64,
    pub row_bytes: u64,
    /// Columns with the same number share a ranking. `None` if there can be none.
    pub ranking: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It comes before all other rows.
    Whole,
    /// Its hottest rows are kept.
    Ranked,
    /// Its first rows are kept.
    InOrder,
}

/// `room_bytes` is what is left for rows and rankings. Unless `may_be_whole`, none is.
pub fn choose_roles(columns: &[ColumnShape], mut room_bytes: u64, may_be_whole: bool) -> Vec<Role> {
    let bytes = |at: usize| columns[at].rows * columns[at].row_bytes;
    let total: u64 = (0..columns.len()).map(bytes).sum();
    if may_be_whole && total <= room_bytes {
        return vec![Role::Whole; columns.len()];
    }
    let (mut order, mut roles) =
        (Vec::from_iter(0..columns.len()), vec![Role::InOrder; columns.len()]);
    order.sort_by_key(|&at| bytes(at));
    for &at in order.iter().filter(|_| may_be_whole) {
        if bytes(at) <= room_bytes / 8 {
            room_bytes -= bytes(at);
            roles[at] = Role::Whole;
        }
    }
    let mut paid = Vec::new();
    for &at in order.iter().rev() {
        let ColumnShape { rows, row_bytes, ranking: Some(ranking) } = columns[at] else { continue };
        if roles[at] == Role::Whole || row_bytes <= NARROW_BYTES || bytes(at) < total / RANKED_SHARE
        {
            continue;
        }
        if !paid.contains(&ranking) && 4 * rows <= room_bytes / 2 {
            room_bytes -= 4 * rows;
            paid.push(ranking);
        }
        if paid.contains(&ranking) {
            roles[at] = Role::Ranked;
        }
    }
    roles
}

#[cfg(test)]
mod tests {
    use super::Role::*;
    use super::*;

    #[test]
    fn only_wide_columns_that_do_not_fit_are_ranked() {
        let shape = |rows, row_bytes| ColumnShape { rows, row_bytes, ranking: Some(rows as usize) };
        let columns = [shape(1000, 500), shape(1000, 8), shape(10, 100), shape(20_000, 20)];
        assert_eq!(choose_roles(&columns, 909_000, true), [Whole; 4]);
        assert_eq!(choose_roles(&columns, 200_000, true), [Ranked, Whole, Whole, Ranked]);
        assert_eq!(choose_roles(&columns, 50_000, true), [Ranked, InOrder, Whole, InOrder]);
        assert_eq!(choose_roles(&columns, 1 << 30, false), [Ranked, InOrder, InOrder, Ranked]);
    }
}
