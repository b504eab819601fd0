//! Each float type's conversions, and the choice of instructions for this processor.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::kernel::{self, BLOCK, Lanes, Sum};
use super::{Chunk, Fold, Overflow};
use crate::store::Dtype;

pub(super) fn fold_fastest(fold: &Fold, chunk: Chunk) -> Result<(), Overflow> {
    #[cfg(target_arch = "x86_64")]
    if let Some(halves) = x86::F16c::detect() {
        return halves.fold(fold, chunk);
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("neon") {
        return fold_with(neon::Neon, fold, chunk);
    }
    fold_portably(fold, chunk)
}

pub(super) fn fold_portably(fold: &Fold, chunk: Chunk) -> Result<(), Overflow> {
    fold_with(SoftHalves, fold, chunk)
}

#[inline(always)]
fn fold_with(halves: impl Lanes<Stored = f16>, fold: &Fold, chunk: Chunk) -> Result<(), Overflow> {
    match fold.dtype {
        Dtype::Float16 => kernel::fold(halves, fold, chunk),
        Dtype::Bfloat16 => kernel::fold(Bfloats, fold, chunk),
        Dtype::Float32 => kernel::fold(Same::<f32>(PhantomData), fold, chunk),
        Dtype::Float64 => kernel::fold(Same::<f64>(PhantomData), fold, chunk),
        _ => unreachable!("only floats are folded"),
    }
}

#[derive(Clone, Copy)]
struct Same<S>(PhantomData<S>);

impl<S: Sum> Lanes for Same<S> {
    type Stored = S;
    type Sum = S;

    #[inline(always)]
    fn widen(self, block: [S; BLOCK]) -> [S; BLOCK] {
        block
    }

    #[inline(always)]
    fn narrow(self, block: [S; BLOCK]) -> [S; BLOCK] {
        block
    }
}

#[derive(Clone, Copy)]
struct Bfloats;

impl Lanes for Bfloats {
    type Stored = bf16;
    type Sum = f32;

    #[inline(always)]
    fn widen(self, block: [bf16; BLOCK]) -> [f32; BLOCK] {
        block.map(|value| f32::from_bits(u32::from(value.to_bits()) << 16))
    }

    /// The only NaN that it is given has no low bits to carry.
    #[inline(always)]
    fn narrow(self, block: [f32; BLOCK]) -> [bf16; BLOCK] {
        let round = |bits: u32| bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16;
        block.map(|value| bf16::from_bits(round(value.to_bits()) as u16))
    }
}

#[derive(Clone, Copy)]
struct SoftHalves;

impl Lanes for SoftHalves {
    type Stored = f16;
    type Sum = f32;

    fn widen(self, block: [f16; BLOCK]) -> [f32; BLOCK] {
        block.map(f16::to_f32_const)
    }

    fn narrow(self, block: [f32; BLOCK]) -> [f16; BLOCK] {
        block.map(f16::from_f32_const)
    }
}

// `half` has these instructions too, but behind a call for each block.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    use super::{BLOCK, Chunk, Fold, Lanes, Overflow, f16, fold_with};

    /// It exists only on a processor with AVX2 and F16C.
    #[derive(Clone, Copy)]
    pub struct F16c(());

    impl F16c {
        pub fn detect() -> Option<Self> {
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c"))
                .then_some(Self(()))
        }

        pub(super) fn fold(self, fold: &Fold, chunk: Chunk) -> Result<(), Overflow> {
            #[target_feature(enable = "avx2,f16c")]
            fn compiled(halves: F16c, fold: &Fold, chunk: Chunk) -> Result<(), Overflow> {
                fold_with(halves, fold, chunk)
            }
            // SAFETY: `self` vouches for the features.
            unsafe { compiled(self, fold, chunk) }
        }
    }

    impl Lanes for F16c {
        type Stored = f16;
        type Sum = f32;

        #[inline(always)]
        fn widen(self, block: [f16; BLOCK]) -> [f32; BLOCK] {
            // SAFETY: `self` vouches for the features.
            cast(unsafe { _mm256_cvtph_ps(cast(block)) })
        }

        #[inline(always)]
        fn narrow(self, block: [f32; BLOCK]) -> [f16; BLOCK] {
            // SAFETY: `self` vouches for the features.
            cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(block)) })
        }
    }
}

// The intrinsics for these conversions need a later Rust than the oldest that builds this crate.
#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::{float32x4_t, uint16x8_t};
    use std::arch::asm;

    use bytemuck::cast;

    use super::{BLOCK, Lanes, f16};

    #[derive(Clone, Copy)]
    pub struct Neon;

    impl Lanes for Neon {
        type Stored = f16;
        type Sum = f32;

        #[inline(always)]
        fn widen(self, block: [f16; BLOCK]) -> [f32; BLOCK] {
            let (low, high): (float32x4_t, float32x4_t);
            // SAFETY: NEON is part of this target, and only the named registers are touched.
            unsafe {
                asm!(
                    "fcvtl {low:v}.4s, {halves:v}.4h",
                    "fcvtl2 {high:v}.4s, {halves:v}.8h",
                    halves = in(vreg) cast::<_, uint16x8_t>(block),
                    low = out(vreg) low,
                    high = lateout(vreg) high,
                    options(pure, nomem, nostack),
                );
            }
            cast([low, high])
        }

        #[inline(always)]
        fn narrow(self, block: [f32; BLOCK]) -> [f16; BLOCK] {
            let [low, high]: [float32x4_t; 2] = cast(block);
            let halves: uint16x8_t;
            // SAFETY: NEON is part of this target, and only the named registers are touched.
            unsafe {
                asm!(
                    "fcvtn {halves:v}.4h, {low:v}.4s",
                    "fcvtn2 {halves:v}.8h, {high:v}.4s",
                    low = in(vreg) low,
                    high = in(vreg) high,
                    halves = out(vreg) halves,
                    options(pure, nomem, nostack),
                );
            }
            cast(halves)
        }
    }
}
