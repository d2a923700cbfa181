/* What a window kernel computes, for the CPU and for GPUs: each element of the result gathers and
 * adds its own terms. Nothing is scattered and no sum is carried from one element to the next, so
 * results are deterministic, and a NaN reaches only the elements that it is a term of. */
#ifndef DISTKIT_WINDOW_H
#define DISTKIT_WINDOW_H

#ifdef __CUDACC__
#define WINDOW_FN __device__ inline
#else
#define WINDOW_FN static inline
#endif

typedef long long i64;

/* A term is `a`, `a * b` or `(a - b)^2`. */
typedef enum { TERM_VALUE, TERM_PRODUCT, TERM_SQUARED_GAP, TERM_COUNT } term_kind;

/* One axis of the result, of `length` elements. The operands hold `count` windows of `size` taps
 * along it, and tap k of window w is a term of element `w * step + k`. So size 1 and step 1 keep
 * an axis, size 1 and step 0 sum it away, and anything else overlap-adds. Strides are in bytes. */
typedef struct {
    i64 length, count, size, step;
    i64 out, a_window, a_tap, b_window, b_tap;
} window_axis;

/* Evenly spaced terms: how many, where the first lies in each operand, and the distances. */
typedef struct { i64 count, a, b, a_next, b_next; } term_run;

/* The first window that reaches element `n` or a later one. */
WINDOW_FN i64 first_window(const window_axis *axis, i64 n) {
    return n < axis->size ? 0 : (n - axis->size) / axis->step + 1;
}

/* One past the last window that starts at element `n` or before. */
WINDOW_FN i64 end_window(const window_axis *axis, i64 n) {
    i64 end = axis->step ? n / axis->step + 1 : axis->count;
    return end < axis->count ? end : axis->count;
}

/* The terms that one axis gives to its element `n`. */
WINDOW_FN term_run terms_of(const window_axis *axis, i64 n) {
    i64 first = first_window(axis, n), end = end_window(axis, n);
    term_run run;
    run.count = end > first ? end - first : 0;
    run.a_next = axis->a_window - axis->step * axis->a_tap;
    run.b_next = axis->b_window - axis->step * axis->b_tap;
    run.a = n * axis->a_tap + first * run.a_next;
    run.b = n * axis->b_tap + first * run.b_next;
    return run;
}

#endif
