/* The random streams, for the CPU (C) and for NVRTC (C++, no system headers).
 *
 * FROZEN: a change to any operation, constant or order here changes users' numbers. The layout is
 * in docs/random.md, and tests/kernels pins it.
 *
 * Every floating-point operation is one that IEEE 754 rounds correctly, and none meets a
 * subnormal, so all machines give the same bits. The compiler must not fuse `a * b + c`: build
 * with -ffp-contract=off or --fmad=false. The code has no branches so that it vectorises. */
#ifndef DISTKIT_RANDOM_H
#define DISTKIT_RANDOM_H

typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDACC__
#define STREAM_FN static __device__ __forceinline__
#define fma32 __fmaf_rn
#define fma64 __fma_rn
#define sqrt32 __fsqrt_rn
#define sqrt64 __dsqrt_rn
#define mulhi64 __umul64hi
#else
#define STREAM_FN static inline __attribute__((always_inline))
#define fma32 __builtin_fmaf
#define fma64 __builtin_fma
#define sqrt32 __builtin_sqrtf
#define sqrt64 __builtin_sqrt
#define mulhi64(a, b) ((u64)((unsigned __int128)(a) * (b) >> 64))
#endif

STREAM_FN float as_f32(u32 bits) { union { u32 i; float f; } v = {bits}; return v.f; }
STREAM_FN double as_f64(u64 bits) { union { u64 i; double f; } v = {bits}; return v.f; }
STREAM_FN u32 as_u32(float x) { union { float f; u32 i; } v = {x}; return v.i; }
STREAM_FN u64 as_u64(double x) { union { double f; u64 i; } v = {x}; return v.i; }

/* ---- Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) ---- */

#define PHILOX_ROUNDS 10
#define PHILOX_M0 0xD2511F53u
#define PHILOX_M1 0xCD9E8D57u
#define PHILOX_W0 0x9E3779B9u
#define PHILOX_W1 0xBB67AE85u

/* 128 random bits: Philox's words 0 and 1, then its words 2 and 3. */
typedef struct { u64 low, high; } random_block;

/* The key is the seed; the counter is the block's number, then the draw's. */
STREAM_FN random_block philox(u64 seed, u64 draw, u64 block) {
    u32 k0 = (u32)seed, k1 = (u32)(seed >> 32);
    u32 x0 = (u32)block, x1 = (u32)(block >> 32), x2 = (u32)draw, x3 = (u32)(draw >> 32);
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        u64 p0 = (u64)PHILOX_M0 * x0, p1 = (u64)PHILOX_M1 * x2;
        x0 = (u32)(p1 >> 32) ^ x1 ^ k0;
        x1 = (u32)p1;
        x2 = (u32)(p0 >> 32) ^ x3 ^ k1;
        x3 = (u32)p0;
        k0 += PHILOX_W0;
        k1 += PHILOX_W1;
    }
    random_block bits = {x0 | (u64)x1 << 32, x2 | (u64)x3 << 32};
    return bits;
}

/* ---- Real values, made in pairs from two words ---- */

typedef struct { float even, odd; } pair32;
typedef struct { double even, odd; } pair64;

/* A value is `standard * scale + shift`, rounded twice as array arithmetic would round it. The two
 * shifts are the parts of a complex mean. `top` is the largest uniform value. */
typedef struct { float scale, even_shift, odd_shift, top; } affine32;
typedef struct { double scale, even_shift, odd_shift, top; } affine64;

/* The polynomials are Chebyshev fits, good to about one unit in the last place. */

/* -2 log(x / 2^31), for x uniform in (0, 2^31]. The low byte of `b` extends `a`, so that the
 * radius reaches 7.35. */
STREAM_FN float squared_radius32(u32 a, u32 b) {
    const u32 sqrt_half = 0x3F3504F3u;
    float x = fma32((float)(int)((b & 0xFFu) | 1u), 0x1p-8f, (float)(int)(a >> 1));
    u32 bits = as_u32(x) + (0x3F800000u - sqrt_half);
    float exponent = (float)((int)(bits >> 23) - (127 + 31));
    float f = as_f32((bits & 0x007FFFFFu) + sqrt_half) - 1.0f;
    float p = fma32(-0x1.5d8646p-3f, f, 0x1.243c02p-2f);
    p = fma32(p, f, -0x1.32bcb8p-2f);
    p = fma32(p, f, 0x1.53846ep-2f);
    p = fma32(p, f, -0x1.98b290p-2f);
    p = fma32(p, f, 0x1.00038cp-1f);
    p = fma32(p, f, -0x1.555796p-1f);
    p = fma32(p, f, 0x1.fffffep-1f);
    p = fma32(p, f, -2.0f);
    return fma32(exponent, -0x1.62e430p+0f, p * f);
}

/* The cosine and sine of t * pi / 4, for |t| < 1. */
STREAM_FN pair32 direction32(float t) {
    float q = t * t;
    float c = fma32(0x1.db6492p-19f, q, -0x1.55cb98p-12f);
    c = fma32(c, q, 0x1.03c1eap-6f);
    c = fma32(c, q, -0x1.3bd3ccp-2f);
    float s = fma32(-0x1.2d9b40p-15f, q, 0x1.465ec4p-9f);
    s = fma32(s, q, -0x1.4abbbap-4f);
    s = fma32(s, q, 0x1.921fb6p-1f);
    pair32 direction = {fma32(c, q, 1.0f), s * t};
    return direction;
}

/* Box-Muller. The top 22 bits of `b` pick a direction in one quarter of the circle; bit 8 swaps
 * its coordinates and bit 9 negates them, which covers the circle with no range reduction. */
STREAM_FN pair32 normal32(float squared_radius, u32 b, affine32 to) {
    float radius = as_f32(as_u32(sqrt32(squared_radius)) ^ (b << 22 & 0x80000000u));
    pair32 d = direction32((float)(int)((b & ~0x3FFu) | 0x200u) * 0x1p-31f);
    float even = b & 0x100u ? d.odd : d.even, odd = b & 0x100u ? d.even : d.odd;
    pair32 values = {radius * even * to.scale + to.even_shift,
                     radius * odd * to.scale + to.odd_shift};
    return values;
}

/* Exact conversions of a word's halves. AVX2 cannot convert 64-bit integers, but can do these. */
STREAM_FN double upper_half(u64 a) { return as_f64(0x4530000000000000ull | a >> 32) - 0x1p84; }
STREAM_FN double lower_half(u64 a) { return as_f64(0x4330000000000000ull | (u32)a) - 0x1p52; }

/* -2 log(x / 2^64), for x uniform in (0, 2^64], by log(m) = 2 atanh((m - 1) / (m + 1)). The radius
 * reaches 9.49. */
STREAM_FN double squared_radius64(u64 a) {
    const u64 sqrt_half = 0x3FE6A09E667F3BCDull;
    double x = upper_half(a) + (lower_half(a) + 0.5);
    u64 bits = as_u64(x) + (0x3FF0000000000000ull - sqrt_half);
    double exponent = as_f64(0x4330000000000000ull | bits >> 52) - (0x1p52 + 1023 + 64);
    double m = as_f64((bits & 0x000FFFFFFFFFFFFFull) + sqrt_half);
    double s = (m - 1.0) / (m + 1.0), q = s * s;
    double p = fma64(-0x1.2b584aae78a57p-2, q, -0x1.39fe606542ddep-2);
    p = fma64(p, q, -0x1.7462b4ab2ef6bp-2);
    p = fma64(p, q, -0x1.c71c62e5800a1p-2);
    p = fma64(p, q, -0x1.2492492df148dp-1);
    p = fma64(p, q, -0x1.99999999952e2p-1);
    p = fma64(p, q, -0x1.5555555555558p+0);
    p = fma64(p, q, -4.0);
    return fma64(exponent, -0x1.62e42fefa39efp+0, p * s);
}

STREAM_FN pair64 direction64(double t) {
    double q = t * t;
    double c = fma64(-0x1.b2f3eb054afcdp-42, q, 0x1.f9ce245cada0bp-34);
    c = fma64(c, q, -0x1.a6d1eef479be1p-26);
    c = fma64(c, q, 0x1.e1f5068688d5bp-19);
    c = fma64(c, q, -0x1.55d3c7e3cb241p-12);
    c = fma64(c, q, 0x1.03c1f081b5ac0p-6);
    c = fma64(c, q, -0x1.3bd3cc9be45dep-2);
    double s = fma64(0x1.e3f38399551bfp-38, q, -0x1.e30071afc3e59p-30);
    s = fma64(s, q, 0x1.50782fda12d96p-22);
    s = fma64(s, q, -0x1.32d2cce2e5b19p-15);
    s = fma64(s, q, 0x1.466bc677587f8p-9);
    s = fma64(s, q, -0x1.4abbce625be41p-4);
    s = fma64(s, q, 0x1.921fb54442d18p-1);
    pair64 direction = {fma64(c, q, 1.0), s * t};
    return direction;
}

/* As normal32, with 52 bits of `b` for the direction, bit 0 to swap and bit 1 to negate. */
STREAM_FN pair64 normal64(double squared_radius, u64 b, affine64 to) {
    double radius = as_f64(as_u64(sqrt64(squared_radius)) ^ (b >> 1 << 63));
    pair64 d = direction64(as_f64(0x4000000000000000ull | b >> 12) - 3.0 + 0x1p-52);
    u64 swap = (as_u64(d.even) ^ as_u64(d.odd)) & (0 - (b & 1));
    double even = as_f64(as_u64(d.even) ^ swap), odd = as_f64(as_u64(d.odd) ^ swap);
    pair64 values = {radius * even * to.scale + to.even_shift,
                     radius * odd * to.scale + to.odd_shift};
    return values;
}

/* Rounding can carry a uniform value up to `high`; `top` holds it just below. */
STREAM_FN pair32 uniform32(u32 a, u32 b, affine32 to) {
    float even = (float)(int)(a >> 8) * 0x1p-24f * to.scale + to.even_shift;
    float odd = (float)(int)(b >> 8) * 0x1p-24f * to.scale + to.odd_shift;
    pair32 values = {even < to.top ? even : to.top, odd < to.top ? odd : to.top};
    return values;
}

STREAM_FN double unit64(u64 a) { return (upper_half(a >> 11) + lower_half(a >> 11)) * 0x1p-53; }

STREAM_FN pair64 uniform64(u64 a, u64 b, affine64 to) {
    double even = unit64(a) * to.scale + to.even_shift;
    double odd = unit64(b) * to.scale + to.odd_shift;
    pair64 values = {even < to.top ? even : to.top, odd < to.top ? odd : to.top};
    return values;
}

STREAM_FN pair64 exponential64(u64 a, u64 b) {
    pair64 values = {0.5 * squared_radius64(a), 0.5 * squared_radius64(b)};
    return values;
}

/* ---- Integers ---- */

/* floor(bits * span / 2^128), where a span of 0 stands for 2^64. Each result's probability is
 * within a factor 1 +- 2^-64 of 1 / span, with no rejection loop. */
STREAM_FN u64 integer_below(u64 span, u64 low, u64 high) {
    u64 middle = high * span;
    u64 carry = middle + mulhi64(low, span) < middle;
    return span ? mulhi64(high, span) + carry : high;
}

/* ---- Permutations ----
 *
 * A Feistel network permutes the integers of `bits` bits. Applying it again until the result is
 * below n (cycle walking) permutes range(n), and any position can be computed alone. Halves are
 * added, not xored: xor gives only even permutations. A network on very few bits mixes badly, so
 * it has at least 8. */

#define SHUFFLE_ROUNDS 16
#define SHUFFLE_MIN_BITS 8

typedef struct {
    u32 keys[2 * SHUFFLE_ROUNDS];
    int left_bits, right_bits;
} shuffle_network;

STREAM_FN shuffle_network make_network(u64 seed, u64 draw, u64 n) {
    shuffle_network network;
    int bits = SHUFFLE_MIN_BITS;
    while (bits < 63 && 1ull << bits < n) bits++;
    network.right_bits = bits / 2;
    network.left_bits = bits - bits / 2;
    for (int j = 0; j < SHUFFLE_ROUNDS / 2; j++) {
        random_block key = philox(seed, draw, n * (SHUFFLE_ROUNDS / 2) + j);
        network.keys[4 * j] = (u32)key.low;
        network.keys[4 * j + 1] = (u32)(key.low >> 32);
        network.keys[4 * j + 2] = (u32)key.high;
        network.keys[4 * j + 3] = (u32)(key.high >> 32);
    }
    return network;
}

/* One round: `half`, of `bits` bits, plus the top bits of a keyed hash of the other half. */
STREAM_FN u32 shuffle_round(u32 half, int bits, u32 other, u32 key0, u32 key1) {
    u32 x = (other ^ key0) * PHILOX_M0;
    x = ((x ^ x >> 16) + key1) * PHILOX_M1;
    x = (x ^ x >> 15) * PHILOX_W0;
    return (half + (x >> (32 - bits))) & (0xFFFFFFFFu >> (32 - bits));
}

#endif
