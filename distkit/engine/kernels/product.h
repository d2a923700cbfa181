/* The contraction on one CPU path. The includer defines ON_PATH, TARGET and VECTOR_BYTES, and this
 * file includes itself for each type `T`.
 *
 * A panel of `b` is copied: a run of terms, by a few vectors of columns. Each row of the result
 * then multiplies it by elements of `a`, which are read one by one where they lie. The order of
 * all additions is the same on every path. */
#ifndef T

#define T float
#define SUFFIX "ps"
#define TYPED(name) ON_PATH(name##_float)
#include "product.h"

#define T double
#define SUFFIX "pd"
#define TYPED(name) ON_PATH(name##_double)
#include "product.h"

#undef ON_PATH
#undef TARGET
#undef VECTOR_BYTES

#else

/* GCC for aarch64 cannot pass the second kind, which lies anywhere in memory, as an argument. */
typedef T TYPED(vector) __attribute__((vector_size(VECTOR_BYTES)));
typedef T TYPED(loose) __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
#define V TYPED(vector)
#define AT(place) (*(TYPED(loose) *)(place))
#define WIDTH ((int)(VECTOR_BYTES / sizeof(T)))
#define EACH(i, count) _Pragma("GCC unroll 6") for (int i = 0; i < count; i++)

TARGET INLINE V TYPED(fused)(V x, V y, V sum) {
#if HAS_X86_PATHS && VECTOR_BYTES > 16
    __asm__("vfmadd231" SUFFIX " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
#else
    for (int i = 0; i < WIDTH; i++)
        sum[i] = sizeof(T) == 4 ? fmaf(x[i], y[i], sum[i]) : fma(x[i], y[i], sum[i]);
#endif
    return sum;
}

/* The sums of `vectors` vectors in each row. A term's vectors in the panel are `pitch` apart. */
TARGET INLINE void TYPED(block)(T *sums, char *const *rows, const i64 *terms, int count,
                                const V *panel, int pitch, const int vectors) {
    V held[ROWS][4];
    EACH(r, ROWS) EACH(i, vectors) held[r][i] = (V){0};
    for (int k = 0; k < count; k++, panel += pitch)
        EACH(r, ROWS) {
            V x = *(const T *)(rows[r] + terms[k]) - (V){0};
            EACH(i, vectors) held[r][i] = TYPED(fused)(x, panel[i], held[r][i]);
        }
    EACH(r, ROWS) EACH(i, vectors) AT((char *)(sums + i * WIDTH) + r * PANEL) = held[r][i];
}

/* Which of two NaNs comes through is the compiler's choice for each loop, so none does. */
TARGET INLINE V TYPED(joined)(const char *out, const T *sums, int adds) {
    V sum = AT(sums);
    if (adds) sum += AT(out);
    __typeof__(sum == sum) is_number = sum == sum, nan = (__typeof__(nan))((T)NAN - (V){0});
    return (V)((is_number & (__typeof__(nan))sum) | (~is_number & nan));
}

#define ONE_BY_ONE(Out, step)                                \
    for (int i = 0; i < columns; i++) {                      \
        Out *place = (Out *)(out + i * (step));              \
        Out sum = adds ? *place + sums[i] : sums[i];         \
        *place = sum == sum ? sum : (Out)NAN;                \
    }

TARGET INLINE void TYPED(deliver)(const job *j, char *restrict out, const T *restrict sums,
                                  int columns, int adds) {
    i64 step = j->columns.stride.out, last = columns - WIDTH;
    if (j->out_size != sizeof(T)) ONE_BY_ONE(double, step)
    else if (step != sizeof(T)) ONE_BY_ONE(T, step)
    else if (last < 0) ONE_BY_ONE(T, sizeof(T))
    else {
        /* The last vector overlaps the one before, so it is read first. */
        V end = TYPED(joined)(out + last * step, sums + last, adds);
        for (int i = 0; i < last; i += WIDTH)
            AT(out + i * step) = TYPED(joined)(out + i * step, sums + i, adds);
        AT(out + last * step) = end;
    }
}

/* All rows, by one panel. */
TARGET static void TYPED(by_panel)(job *j, char *out, const i64 *terms, int count, int columns, int adds) {
    T sums[ROWS][PANEL / sizeof(T)] __attribute__((aligned(64)));
    int pitch = (columns + WIDTH - 1) / WIDTH;
    for (int more = 1; more;) {
        char *rows[ROWS], *places[ROWS];
        int used = 0;
        for (; more && used < ROWS; used++, more = advance(&j->rows))
            rows[used] = j->a + j->batch.now.a + j->rows.now.a, places[used] = out + j->rows.now.out;
        for (int r = used; r < ROWS; r++) rows[r] = rows[0];
        for (int at = 0; at < pitch;) {
#define BLOCK(n) TYPED(block)(*sums + at * WIDTH, rows, terms, count, (V *)j->panel + at, pitch, n), at += n
            if (VECTOR_BYTES == 64 && pitch - at >= 4) BLOCK(4); /* with 32 registers */
            else if (pitch - at >= 2) BLOCK(2);
            else BLOCK(1);
        }
        for (int r = 0; r < used; r++) TYPED(deliver)(j, places[r], sums[r], columns, adds);
    }
}

/* All terms of a few columns. */
TARGET static void TYPED(by_columns)(job *j, i64 first, int columns) {
    i64 terms[RUN], step = j->columns.stride.b;
    char *out = j->out + j->batch.now.out + first * j->columns.stride.out;
    int pitch = (columns + WIDTH - 1) / WIDTH * WIDTH;
    for (int more = 1, adds = j->adds; more; adds = 1) {
        int count = 0;
        for (; more && count < RUN; count++, more = advance(&j->terms)) {
            const char *from = j->b + j->batch.now.b + j->terms.now.b + first * step;
            T *to = (T *)j->panel + count * pitch;
            AT(to + pitch - WIDTH) = (V){0};
            if (step == sizeof(T)) memcpy(to, from, columns * sizeof(T));
            else _Pragma("GCC unroll 8") for (int i = 0; i < columns; i++)
                to[i] = *(const T *)(from + i * step);
            terms[count] = j->terms.now.a;
        }
        TYPED(by_panel)(j, out, terms, count, columns, adds);
    }
}

TARGET static void TYPED(run)(job *j) {
    const i64 most = PANEL / sizeof(T), length = j->columns.length;
    do
        for (i64 first = 0; first < length; first += most)
            TYPED(by_columns)(j, first, length - first < most ? length - first : most);
    while (advance(&j->batch));
}

#undef T
#undef SUFFIX
#undef TYPED

#endif
