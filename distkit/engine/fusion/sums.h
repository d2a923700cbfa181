/* Sums of a program's results, for one path and one type `T`; path.h includes this for each.
 *
 * The order of addition follows from the terms' numbers alone, never from tiles, strides or the
 * path. Short runs are added in `T`, and their sums in double precision. */

#define LANES 64
#define LANE_RUN 16  /* terms of one lane in a run */
#define LANE_RUNS 64 /* runs that are added before they join the total, for the sake of doubles */
#define RUN 64       /* terms in a run of a sum that has one lane */

/* Write the tile's sums. Which of two NaNs came through is the compiler's choice, so none does. */
TARGET APART void TYPED(deliver)(job *j, double *sums, i64 count) {
    float narrow[TILE];
    for (i64 i = 0; i < count; i++) sums[i] = sums[i] == sums[i] ? sums[i] : NAN;
    if (j->out_size == 4)
        for (i64 i = 0; i < count; i++) narrow[i] = sums[i];
    char *from = j->out_size == 4 ? (char *)narrow : (char *)sums;
    if (j->is_along) memcpy(j->places[j->inputs], from, j->out_size);
    else ON_PATH(scatter)(j, from, j->out_size);
}

/* A tile holds one term of many sums. */
TARGET static void TYPED(sum_across)(job *j) {
    T run[TILE] __attribute__((aligned(64)));
    double total[TILE] __attribute__((aligned(64)));
    do {
        i64 count = extent(j->rows) * extent(j->columns), term = 0;
        for (int more = 1; more; term++) {
            const T *restrict terms = (const T *)ON_PATH(evaluate)(j, term);
            i64 ahead = j->values[j->result].ahead;
            for (i64 i = 0; ahead && i < count * (i64)sizeof(T); i += 64)
                __builtin_prefetch((const char *)terms + ahead + i);
            if (term % RUN)
                _Pragma("GCC unroll 4") for (i64 i = 0; i < count; i++) run[i] += terms[i];
            else memcpy(run, terms, count * sizeof(T));
            more = advance(j, &j->summed);
            if (more && (term + 1) % RUN) continue;
            if (term < RUN) for (i64 i = 0; i < count; i++) total[i] = 0.0 + run[i];
            else for (i64 i = 0; i < count; i++) total[i] += run[i];
        }
        TYPED(deliver)(j, total, count);
    } while (advance(j, &j->kept));
}

typedef struct { T run[LANES]; double runs[LANES], total[LANES]; i64 count; } TYPED(lanes);

/* Term number t goes to lane t % LANES. */
TARGET INLINE void TYPED(add_to_lanes)(TYPED(lanes) *restrict s, const T *restrict terms, i64 left) {
    while (left) {
        i64 lane = s->count % LANES, taken = least(left, LANES - lane);
        if (taken == LANES) for (int i = 0; i < LANES; i++) s->run[i] += terms[i];
        else for (i64 i = 0; i < taken; i++) s->run[lane + i] += terms[i];
        terms += taken, left -= taken, s->count += taken;
        if (s->count % (LANES * LANE_RUN)) continue;
        for (int i = 0; i < LANES; i++) s->runs[i] += s->run[i], s->run[i] = 0;
        if (s->count % (LANES * LANE_RUN * LANE_RUNS)) continue;
        for (int i = 0; i < LANES; i++) s->total[i] += s->runs[i], s->runs[i] = 0;
    }
}

/* A tile holds many terms of one sum. */
TARGET static void TYPED(sum_along)(job *j) {
    TYPED(lanes) s __attribute__((aligned(64))) = {0};
    do {
        i64 tile = 0;
        do {
            const T *terms = (const T *)ON_PATH(evaluate)(j, tile++);
            TYPED(add_to_lanes)(&s, terms, extent(j->rows) * extent(j->columns));
        } while (advance(j, &j->summed));
        double sums[LANES] __attribute__((aligned(64)));
        for (int i = 0; i < LANES; i++) sums[i] = s.run[i], s.run[i] = 0;
        if (s.count >= LANES * LANE_RUN)
            for (int i = 0; i < LANES; i++)
                sums[i] = s.total[i] + (s.runs[i] + sums[i]), s.total[i] = s.runs[i] = 0;
        s.count = 0;
        _Pragma("GCC unroll 6") for (int half = LANES / 2; half; half /= 2)
            for (int i = 0; i < half; i++) sums[i] += sums[i + half];
        TYPED(deliver)(j, sums, 1);
    } while (advance(j, &j->kept));
}
