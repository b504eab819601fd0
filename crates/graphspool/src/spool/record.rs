//! The arrays of one batch as bytes. Each is its type, the type it is stored as, its number of
//! dimensions, its shape and its elements. Ids are stored as narrow as their values allow.

use crate::Result;
use crate::memory::Pool;
use crate::sample::Array;
use crate::store::Dtype::{self, *};

/// A type's code is its place here.
const TYPES: [Dtype; 13] = [
    Bool, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float16, Bfloat16, Float32,
    Float64,
];

fn code(dtype: Dtype) -> u8 {
    TYPES.iter().position(|&known| known == dtype).expect("every type has a code") as u8
}

/// What comes before an array's elements.
pub fn head_bytes(dimensions: usize) -> u64 {
    3 + 8 * dimensions as u64
}

pub fn encode(out: &mut Vec<u8>, dtype: Dtype, shape: &[u64], data: &[u8]) {
    let ids: &[u64] =
        if dtype == Int64 && !data.is_empty() { bytemuck::cast_slice(data) } else { &[] };
    let stored = match ids.iter().fold(0, |bits, id| bits | id) {
        _ if dtype != Int64 => dtype,
        0..0x100 => Uint8,
        0x100..0x1_0000 => Uint16,
        0x1_0000..0x1_0000_0000 => Uint32,
        _ => Int64,
    };
    out.extend([code(dtype), code(stored), shape.len() as u8]);
    out.extend_from_slice(bytemuck::cast_slice(shape));
    match stored {
        _ if stored == dtype => out.extend_from_slice(data),
        Uint8 => out.extend(ids.iter().map(|&id| id as u8)),
        Uint16 => out.extend(ids.iter().flat_map(|&id| (id as u16).to_le_bytes())),
        _ => out.extend(ids.iter().flat_map(|&id| (id as u32).to_le_bytes())),
    }
}

pub fn encode_all(arrays: &[Array]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(arrays.iter().map(|array| array.data.len() / 2).sum());
    arrays.iter().for_each(|array| encode(&mut bytes, array.dtype, &array.shape, &array.data));
    bytes
}

fn widen<const N: usize>(out: &mut [u64], data: &[u8]) {
    for (out, narrow) in out.iter_mut().zip(data.as_chunks::<N>().0) {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(narrow);
        *out = u64::from_le_bytes(wide);
    }
}

/// Takes one array off the front of `bytes`. `None` if they are not one.
pub fn decode(bytes: &mut &[u8], key: &str, pool: &Pool) -> Option<Result<Array>> {
    let &[dtype, stored, dimensions] = bytes.split_off(..3)? else { return None };
    let (dtype, stored) = (*TYPES.get(dtype as usize)?, *TYPES.get(stored as usize)?);
    let shape = bytes.split_off(..8 * dimensions as usize)?.as_chunks().0;
    let shape: Vec<u64> = shape.iter().map(|&len| u64::from_le_bytes(len)).collect();
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len as usize))?;
    let elements = bytes.split_off(..count.checked_mul(stored.bytes())?)?;
    if shape.is_empty()
        || (stored != dtype && (dtype != Int64 || ![Uint8, Uint16, Uint32].contains(&stored)))
    {
        return None;
    }
    Some(pool.take(count * dtype.bytes()).map(|mut data| {
        match stored {
            _ if stored == dtype => data.copy_from_slice(elements),
            Uint8 => widen::<1>(data.cast_mut(), elements),
            Uint16 => widen::<2>(data.cast_mut(), elements),
            _ => widen::<4>(data.cast_mut(), elements),
        }
        Array { key: key.into(), dtype, shape, data }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn ids_of_every_width_come_back() {
        for (top, width) in [(255i64, 1), (256, 2), (65_536, 4), (1 << 32, 8), (-1, 8)] {
            let (ids, mut bytes) = ([0, top, 7], Vec::new());
            encode(&mut bytes, Int64, &[3], bytemuck::cast_slice(&ids));
            assert_eq!(bytes.len(), 11 + 3 * width);
            let array = decode(&mut &bytes[..], "k", &Pool::default()).unwrap().unwrap();
            assert_eq!(array.data.cast::<i64>(), ids);
        }
    }

    #[test]
    fn mangled_records_never_decode_to_more_than_they_hold() {
        let (mut good, mut random) = (Vec::new(), Random::new(&[0]));
        encode(&mut good, Int64, &[2, 3], bytemuck::cast_slice(&[1i64, 2, 3, 4, 5, 600]));
        for _ in 0..20_000 {
            let mut bad = good[..=random.below(good.len() as u64) as usize].to_vec();
            let at = random.below(bad.len() as u64) as usize;
            bad[at] = random.bits() as u8 >> random.below(8);
            if let Some(array) = decode(&mut &bad[..], "k", &Pool::default()) {
                assert!(array.unwrap().data.len() <= 8 * bad.len());
            }
        }
    }
}
