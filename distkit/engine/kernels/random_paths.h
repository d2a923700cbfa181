/* The loops that turn one batch of block numbers into values, once for each CPU path.
 *
 * Only Philox is written per instruction set, since compilers miss its widening multiply. All else
 * is random.h's scalar code, vectorised by the compiler, so there is one definition of a stream. */
#ifndef DISTKIT_RANDOM_PATHS_H
#define DISTKIT_RANDOM_PATHS_H

#include "dispatch.h"
#include "random.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the random kernels read 64-bit words as two 32-bit words, low first"
#endif

/* Blocks per batch: every buffer of a batch fits in the first-level cache together. */
#define BATCH 256
/* Vectors in flight. One round is a chain of dependent operations; several chains fill the core. */
#define CHAINS 4

#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(GCC unroll times)

typedef enum { NORMAL32, NORMAL64, UNIFORM32, UNIFORM64, EXPONENTIAL64, BITS, INTEGERS } value_kind;

typedef struct {
    u64 seed, draw;
    value_kind kind;
    int itemsize;
    affine64 to;
    u64 low, span; /* of integers */
} draw_spec;

typedef union {
    u64 wide[BATCH];
    u32 narrow[2 * BATCH];
} __attribute__((aligned(64))) batch_words;

/* Block numbers go in through `low`; each block's two halves come out. */
typedef struct { batch_words low, high; } batch;

INLINE void philox_portable(u64 seed, u64 draw, batch *words, size_t count) {
    for (size_t j = 0; j < count; j++) {
        random_block bits = philox(seed, draw, words->low.wide[j]);
        words->low.wide[j] = bits.low;
        words->high.wide[j] = bits.high;
    }
}

/* Each 32-bit word has a 64-bit lane to itself. The multiply ignores a lane's upper half, so that
 * may hold rubbish until the end. `count` is rounded up to whole vectors. */
#define DEFINE_PHILOX(name, target, lanes, native, multiply)                   \
    target INLINE void name(u64 seed, u64 draw, batch *words, size_t count) {  \
        typedef u64 vector __attribute__((vector_size(8 * lanes), may_alias)); \
        const vector zero = {0}, m0 = zero + PHILOX_M0, m1 = zero + PHILOX_M1; \
        vector *low = (vector *)&words->low, *high = (vector *)&words->high;   \
        vector k0[PHILOX_ROUNDS], k1[PHILOX_ROUNDS];                           \
        for (u32 round = 0; round < PHILOX_ROUNDS; round++) {                  \
            k0[round] = zero + ((u32)seed + round * PHILOX_W0);                \
            k1[round] = zero + ((u32)(seed >> 32) + round * PHILOX_W1);        \
        }                                                                      \
        for (size_t j = 0; j * lanes < count; j += CHAINS) {                   \
            vector x0[CHAINS], x1[CHAINS], x2[CHAINS], x3[CHAINS];             \
            for (int c = 0; c < CHAINS; c++) {                                 \
                x0[c] = low[j + c], x1[c] = low[j + c] >> 32;                  \
                x2[c] = zero + draw, x3[c] = zero + (draw >> 32);              \
            }                                                                  \
            UNROLL(10) for (int round = 0; round < PHILOX_ROUNDS; round++) {   \
                for (int c = 0; c < CHAINS; c++) {                             \
                    vector p0 = (vector)multiply((native)x0[c], (native)m0);   \
                    vector p1 = (vector)multiply((native)x2[c], (native)m1);   \
                    x0[c] = p1 >> 32 ^ x1[c] ^ k0[round], x1[c] = p1;          \
                    x2[c] = p0 >> 32 ^ x3[c] ^ k1[round], x3[c] = p0;          \
                }                                                              \
            }                                                                  \
            for (int c = 0; c < CHAINS; c++) {                                 \
                low[j + c] = (x0[c] & 0xFFFFFFFFu) | x1[c] << 32;              \
                high[j + c] = (x2[c] & 0xFFFFFFFFu) | x3[c] << 32;             \
            }                                                                  \
        }                                                                      \
    }

#define STORE_PAIRS(type, pair, count, expression) \
    for (size_t j = 0; j < (count); j++) {         \
        pair values = expression;                  \
        ((type *)out)[2 * j] = values.even;        \
        ((type *)out)[2 * j + 1] = values.odd;     \
    }

/* The logarithm has a loop of its own: in one loop, the chain of dependent operations is too long
 * for the processor to overlap iterations. */
INLINE void store_normal32(affine32 to, const batch *words, size_t count, void *out) {
    const u32 *a = words->low.narrow, *b = words->high.narrow;
    float squared[2 * BATCH] __attribute__((aligned(64)));
    for (size_t j = 0; j < 2 * count; j++) squared[j] = squared_radius32(a[j], b[j]);
    STORE_PAIRS(float, pair32, 2 * count, normal32(squared[j], b[j], to));
}

INLINE void store_normal64(affine64 to, const batch *words, size_t count, void *out) {
    const u64 *a = words->low.wide, *b = words->high.wide;
    double squared[BATCH] __attribute__((aligned(64)));
    for (size_t j = 0; j < count; j++) squared[j] = squared_radius64(a[j]);
    STORE_PAIRS(double, pair64, count, normal64(squared[j], b[j], to));
}

INLINE void store_integers(const draw_spec *spec, const batch *words, size_t count, void *out) {
    const u64 low = spec->low, span = spec->span;
    const int itemsize = spec->itemsize;
    for (size_t j = 0; j < count; j++) {
        u64 value = low + integer_below(span, words->low.wide[j], words->high.wide[j]);
        if (itemsize == 8) ((u64 *)out)[j] = value;
        else if (itemsize == 4) ((u32 *)out)[j] = (u32)value;
        else if (itemsize == 2) ((unsigned short *)out)[j] = (unsigned short)value;
        else ((unsigned char *)out)[j] = (unsigned char)value;
    }
}

INLINE void store_values(const draw_spec *spec, const batch *restrict words, size_t count,
                         void *restrict out) {
    const affine64 to64 = spec->to;
    const affine32 to32 = {to64.scale, to64.even_shift, to64.odd_shift, to64.top};
    const batch_words *a = &words->low, *b = &words->high;
    switch (spec->kind) {
    case NORMAL32:
        store_normal32(to32, words, count, out);
        break;
    case NORMAL64:
        store_normal64(to64, words, count, out);
        break;
    case UNIFORM32:
        STORE_PAIRS(float, pair32, 2 * count, uniform32(a->narrow[j], b->narrow[j], to32));
        break;
    case UNIFORM64:
        STORE_PAIRS(double, pair64, count, uniform64(a->wide[j], b->wide[j], to64));
        break;
    case EXPONENTIAL64:
        STORE_PAIRS(double, pair64, count, exponential64(a->wide[j], b->wide[j]));
        break;
    case BITS:
        for (size_t j = 0; j < count; j++) {
            ((u64 *)out)[2 * j] = a->wide[j];
            ((u64 *)out)[2 * j + 1] = b->wide[j];
        }
        break;
    case INTEGERS:
        store_integers(spec, words, count, out);
        break;
    }
}

/* Send at most BATCH values through the network once, in place. */
INLINE void shuffle_values(const shuffle_network *network, u64 *values, size_t count) {
    const int left_bits = network->left_bits, right_bits = network->right_bits;
    u32 left[BATCH], right[BATCH];
    for (size_t j = 0; j < count; j++) {
        left[j] = (u32)(values[j] >> right_bits);
        right[j] = (u32)values[j] & ((1u << right_bits) - 1);
    }
    for (const u32 *key = network->keys; key < network->keys + 2 * SHUFFLE_ROUNDS; key += 4) {
        for (size_t j = 0; j < count; j++)
            left[j] = shuffle_round(left[j], left_bits, right[j], key[0], key[1]);
        for (size_t j = 0; j < count; j++)
            right[j] = shuffle_round(right[j], right_bits, left[j], key[2], key[3]);
    }
    for (size_t j = 0; j < count; j++) values[j] = (u64)left[j] << right_bits | right[j];
}

typedef struct {
    /* Write the values of the `count` blocks whose numbers are in `words->low`. */
    void (*generate)(const draw_spec *spec, batch *words, size_t count, void *out);
    /* Write the values of BATCH blocks, from number `first` on; `words` is scratch. */
    void (*generate_from)(const draw_spec *spec, u64 first, batch *words, void *out);
    void (*shuffle)(const shuffle_network *network, u64 *values, size_t count);
} path_functions;

#define DEFINE_PATH(path, target)                                                           \
    target static void generate_##path(const draw_spec *spec, batch *words, size_t count,   \
                                       void *out) {                                         \
        philox_##path(spec->seed, spec->draw, words, count);                                \
        store_values(spec, words, count, out);                                              \
    }                                                                                       \
    target static void generate_from_##path(const draw_spec *spec, u64 first, batch *words, \
                                            void *out) {                                    \
        for (size_t j = 0; j < BATCH; j++) words->low.wide[j] = first + j;                  \
        generate_##path(spec, words, BATCH, out);                                           \
    }                                                                                       \
    target static void shuffle_##path(const shuffle_network *network, u64 *values,          \
                                      size_t count) {                                       \
        shuffle_values(network, values, count);                                             \
    }

DEFINE_PATH(portable, )
#if HAS_X86_PATHS
DEFINE_PHILOX(philox_avx2, TARGET_AVX2, 4, __m256i, _mm256_mul_epu32)
DEFINE_PHILOX(philox_avx512, TARGET_AVX512, 8, __m512i, _mm512_mul_epu32)
DEFINE_PATH(avx2, TARGET_AVX2)
DEFINE_PATH(avx512, TARGET_AVX512)
#endif

static const path_functions PATHS[PATH_COUNT] = {
    [PATH_PORTABLE] = {generate_portable, generate_from_portable, shuffle_portable},
#if HAS_X86_PATHS
    [PATH_AVX2] = {generate_avx2, generate_from_avx2, shuffle_avx2},
    [PATH_AVX512] = {generate_avx512, generate_from_avx512, shuffle_avx512},
#endif
};

#endif
