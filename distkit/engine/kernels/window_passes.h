/* The arithmetic of the CPU window kernel, included once per element type `T`.
 *
 * A pass adds one term, or a tree of `FUSED` terms, to each of many neighbouring sums. Only that
 * loop over sums is vectorised, so the width of a path's vectors changes no bit. `fresh` sums count
 * as zero, which saves clearing them first. */

INLINE T NAMED(term)(term_kind kind, const char *a, const char *b) {
    T value = *(const T *)a;
    if (kind == TERM_VALUE) return value;
    if (kind == TERM_PRODUCT) return value * *(const T *)b;
    value -= *(const T *)b;
    return value * value;
}

INLINE void NAMED(loop)(term_kind kind, int count, T *restrict sums, int fresh, i64 lanes,
                        const term_place *given, i64 a_lane, i64 b_lane) {
    term_place at[FUSED];
    for (int j = 0; j < count; j++) at[j] = given[j];
#define TERM(j) NAMED(term)(kind, at[j].a + i * a_lane, at[j].b + i * b_lane)
#define FOUR(j) ((TERM(j) + TERM(j + 1)) + (TERM(j + 2) + TERM(j + 3)))
#define TREE (count == 1 ? TERM(0) : FOUR(0) + FOUR(4))
    if (fresh)
        for (i64 i = 0; i < lanes; i++) sums[i] = 0 + TREE;
    else
        for (i64 i = 0; i < lanes; i++) sums[i] += TREE;
#undef TREE
#undef FOUR
#undef TERM
}

/* Strides that the compiler knows become vector loads and broadcasts. */
INLINE void NAMED(by_strides)(term_kind kind, int count, T *sums, int fresh, i64 lanes,
                              const term_place *at, i64 a_lane, i64 b_lane) {
#define LOOP(a_lane, b_lane) NAMED(loop)(kind, count, sums, fresh, lanes, at, a_lane, b_lane)
    const i64 unit = sizeof(T);
    int has_b = kind != TERM_VALUE;
    if (a_lane == unit && b_lane == 0) LOOP(unit, 0);
    else if (has_b && a_lane == unit && b_lane == unit) LOOP(unit, unit);
    else if (a_lane == 0 && b_lane == has_b * unit) LOOP(0, has_b * unit);
    else LOOP(a_lane, b_lane);
#undef LOOP
}

INLINE void NAMED(by_count)(term_kind kind, int count, T *sums, int fresh, i64 lanes,
                            const term_place *at, i64 a_lane, i64 b_lane) {
    if (count == 1) NAMED(by_strides)(kind, 1, sums, fresh, lanes, at, a_lane, b_lane);
    else if (kind == TERM_SQUARED_GAP && a_lane == sizeof(T) && b_lane == a_lane && share_b(at)) {
        /* Gaps from one mean: the compiler then loads it once, which halves the loads. */
        term_place same[FUSED];
        for (int j = 0; j < FUSED; j++) same[j] = (term_place){at[j].a, at[0].b};
        NAMED(loop)(kind, FUSED, sums, fresh, lanes, same, sizeof(T), sizeof(T));
    } else NAMED(by_strides)(kind, FUSED, sums, fresh, lanes, at, a_lane, b_lane);
}

#define PASS_FOR(path, target)                                                                  \
    target static void NAMED(path)(term_kind kind, int count, void *sums, int fresh, i64 lanes, \
                                   const term_place *at, i64 a_lane, i64 b_lane) {              \
        if (kind == TERM_VALUE)                                                                 \
            NAMED(by_count)(TERM_VALUE, count, sums, fresh, lanes, at, a_lane, 0);              \
        else if (kind == TERM_PRODUCT)                                                          \
            NAMED(by_count)(TERM_PRODUCT, count, sums, fresh, lanes, at, a_lane, b_lane);       \
        else NAMED(by_count)(TERM_SQUARED_GAP, count, sums, fresh, lanes, at, a_lane, b_lane);  \
    }

PASS_FOR(portable, )
#if HAS_X86_PATHS
PASS_FOR(avx2, TARGET_AVX2)
PASS_FOR(avx512, TARGET_AVX512)
static pass_fn *const NAMED(PASSES)[PATH_COUNT] = {NAMED(avx512), NAMED(avx2), NAMED(portable)};
#else
static pass_fn *const NAMED(PASSES)[PATH_COUNT] = {[PATH_PORTABLE] = NAMED(portable)};
#endif

#undef PASS_FOR
#undef NAMED
#undef T
