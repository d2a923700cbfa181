/* A tile: neighbouring sums, its lanes, that take their terms together and add them pairwise. */
#ifndef DISTKIT_WINDOW_TILE_H
#define DISTKIT_WINDOW_TILE_H

#include "dispatch.h"
#include "window.h"

#include <stdlib.h>

/* The tile and the rows that it reads stay in the first-level cache. */
#define TILE_BYTES 2048
/* A sum takes `RUN` trees of `FUSED` terms in turn, and such runs are added pairwise. NumPy's own
 * pairwise sum has the same two numbers. */
#define FUSED 8
#define RUN 16
#define LEVELS 48
/* How far beyond a tile its shared trees may reach, and how often trees of trees then fit. */
#define SHARED_BYTES 16384
#define SHARED_LEVELS 3

typedef struct {
    char sums[LEVELS][TILE_BYTES]; /* a stack: finished runs, and on top the one that takes terms */
    char shared[SHARED_LEVELS][TILE_BYTES + SHARED_BYTES];
    char packed[TILE_BYTES + SHARED_BYTES];
} tile_memory;

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }

typedef struct { const char *a, *b; } term_place;

INLINE int share_b(const term_place *at) {
    int same = 1;
    for (int j = 1; j < FUSED; j++) same &= at[j].b == at[0].b;
    return same;
}

typedef void pass_fn(term_kind kind, int count, void *sums, int fresh, i64 lanes,
                     const term_place *at, i64 a_lane, i64 b_lane);

#define T float
#define NAMED(name) name##_float32
#include "window_passes.h"
#define T double
#define NAMED(name) name##_float64
#include "window_passes.h"
#define T unsigned long long
#define NAMED(name) name##_uint64
#include "window_passes.h"

typedef struct {
    pass_fn *pass;
    term_kind kind;
    i64 itemsize, a_lane, b_lane;
    char *out;
    i64 out_lane, lanes, runs;
    int passes, waiting, depth;
    term_place queue[FUSED];
    tile_memory *memory;
} tile;

/* The bottom of the stack is the result itself, unless that has gaps. */
INLINE char *sums_at(const tile *t, int depth) {
    return depth == 0 && t->out_lane == t->itemsize ? t->out : t->memory->sums[depth];
}

INLINE void clear_top(tile *t) { memset(sums_at(t, t->depth), 0, t->lanes * t->itemsize); }

INLINE void open_tile(tile *t, char *out, i64 out_lane, i64 lanes) {
    t->out = out, t->out_lane = out_lane, t->lanes = lanes;
    t->runs = t->passes = t->waiting = t->depth = 0;
}

INLINE void merge_top(tile *t) {
    term_place top = {t->memory->sums[t->depth], t->memory->sums[t->depth]};
    t->pass(TERM_VALUE, 1, sums_at(t, --t->depth), 0, t->lanes, &top, t->itemsize, 0);
}

static void add_pass(tile *t, int count, const term_place *at, i64 first, i64 end) {
    if (t->passes == RUN) {
        /* Like the carries of a binary counter: two sums of equally many runs become one. */
        for (i64 runs = t->runs++; runs & 1; runs >>= 1) merge_top(t);
        t->depth++, t->passes = 0;
    }
    int fresh = t->passes++ == 0;
    if (fresh && end - first < t->lanes) clear_top(t);
    char *sums = sums_at(t, t->depth) + first * t->itemsize;
    t->pass(t->kind, count, sums, fresh, end - first, at, t->a_lane, t->b_lane);
}

/* Give a term to each of the lanes `first` to `end`; `at` is that of lane `first`. */
INLINE void add_terms(tile *t, term_place at, i64 first, i64 end) {
    if (end - first < t->lanes) {
        add_pass(t, 1, &at, first, end);
        return;
    }
    t->queue[t->waiting++] = at;
    if (t->waiting == FUSED) {
        add_pass(t, FUSED, t->queue, 0, t->lanes);
        t->waiting = 0;
    }
}

static void add_waiting(tile *t) {
    for (int j = 0; j < t->waiting; j++) add_pass(t, 1, t->queue + j, 0, t->lanes);
    t->waiting = 0;
}

/* Give every lane `count` terms that lie `pitch` bytes apart, in the row that the lanes lie in.
 * Lanes then have trees of terms in common, which are added once and serve as terms themselves. */
static void add_sliding(tile *t, const char *a, i64 count, i64 pitch, int level) {
    while (level < SHARED_LEVELS) {
        i64 trees = least(count / FUSED, SHARED_BYTES / (FUSED * pitch));
        i64 lanes = t->lanes + (trees - 1) * FUSED * pitch / t->itemsize;
        if (trees < 2 || 2 * lanes > (trees - 1) * t->lanes) break;
        term_place at[FUSED];
        for (int j = 0; j < FUSED; j++) at[j].a = at[j].b = a + j * pitch;
        char *shared = t->memory->shared[level];
        t->pass(TERM_VALUE, FUSED, shared, 1, lanes, at, t->itemsize, 0);
        add_sliding(t, shared, trees, FUSED * pitch, level + 1);
        add_waiting(t);
        a += trees * FUSED * pitch, count -= trees * FUSED;
    }
    for (; count > 0; count--, a += pitch) add_terms(t, (term_place){a, a}, 0, t->lanes);
}

/* `add_sliding` for a row with gaps, such as one channel of several, in which terms lie as far
 * apart as lanes do. */
static void add_packed(tile *t, const char *a, i64 count) {
    i64 stride = t->a_lane;
    add_waiting(t);
    t->a_lane = t->itemsize;
    for (i64 taken; count > 0; count -= taken, a += taken * stride) {
        taken = least(count, SHARED_BYTES / t->itemsize);
        i64 lanes = t->lanes + taken - 1;
        char *packed = t->memory->packed;
        t->pass(TERM_VALUE, 1, packed, 1, lanes, &(term_place){a, a}, stride, 0);
        add_sliding(t, packed, taken, t->itemsize, 0);
        add_waiting(t);
    }
    t->a_lane = stride;
}

/* Give every lane a run of terms; `at` is the first term of the first lane. */
INLINE void add_run(tile *t, term_place at, const term_run *run) {
    i64 count = run->count, pitch = run->a_next, last = (count - 1) * pitch;
    int may_share = t->kind == TERM_VALUE && pitch != 0 && count >= FUSED / 2;
    if (may_share && t->a_lane == t->itemsize && pitch % t->itemsize == 0)
        add_sliding(t, at.a + least(0, last), count, llabs(pitch), 0);
    else if (may_share && llabs(pitch) == llabs(t->a_lane))
        add_packed(t, pitch == t->a_lane ? at.a : at.a + last, count);
    else
        for (i64 i = 0; i < count; i++)
            add_terms(t, (term_place){at.a + i * pitch, at.b + i * run->b_next}, 0, t->lanes);
}

static void close_tile(tile *t) {
    add_waiting(t);
    if (t->passes == 0) clear_top(t);
    while (t->depth) merge_top(t);
    char *out = t->out, *sums = sums_at(t, 0);
    i64 lanes = t->lanes, stride = t->out_lane;
    if (sums == out) return;
    if (t->itemsize == 4)
        for (i64 i = 0; i < lanes; i++) memcpy(out + i * stride, sums + i * 4, 4);
    else
        for (i64 i = 0; i < lanes; i++) memcpy(out + i * stride, sums + i * 8, 8);
}

#endif
