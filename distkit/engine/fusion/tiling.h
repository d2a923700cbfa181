/* Choosing a job's tiles, from its arrays' strides. The choice changes no result. */
#ifndef DISTKIT_TILING_H
#define DISTKIT_TILING_H

#include "program.h"

#define MAX_KEPT 64 /* gathered tiles of one input that wait to be used again */
#define NEAR (1 << 17) /* bytes: what one input has read, another finds in the cache */

/* The gap keeps tiles out of each other's cache sets, and NumPy from taking them to overlap. */
INLINE i64 room_for(i64 size) { return TILE * size + 64; }

/* Append an axis, or join it to the last if every array allows that. */
static void add_axis(const job *j, loops *to, i64 length, i64 *strides) {
    axis *last = &to->axes[to->count - 1];
    int joins = to->count > 1;
    for (i64 k = 0; joins && k <= j->inputs; k++) joins = last->strides[k] == strides[k] * length;
    if (joins) *last = (axis){last->length * length, 1, 0, strides};
    else to->axes[to->count++] = (axis){length, 1, 0, strides};
}

static i64 turns(const loops *over) {
    i64 count = 1;
    for (int i = 0; i < over->count; i++)
        count *= (over->axes[i].length + over->axes[i].pace - 1) / over->axes[i].pace;
    return count;
}

/* Make tiles of axis `index`: a stretch of it, or with `has_rows` several whole rows. */
static void set_tile(job *j, loops *over, int index, int has_rows) {
    for (int i = 0; i < over->count; i++) over->axes[i].pace = 1;
    j->columns = &over->axes[index];
    j->rows = &over->axes[has_rows ? index - 1 : 0];
    i64 length = j->columns->length, pieces = (length + TILE - 1) / TILE;
    j->columns->pace = least(length, ((length + pieces - 1) / pieces + 127) / 128 * 128);
    if (has_rows) j->rows->pace = least(j->rows->length, TILE / length);
}

/* Whether the elements of array `k` in a tile lie `step` apart. */
static int is_even(const job *j, i64 k, i64 step) {
    const axis *rows = j->rows, *columns = j->columns;
    return (columns->length == 1 || columns->strides[k] == step) &&
           (rows->pace == 1 || rows->strides[k] == step * columns->length);
}

static int is_uniform(const job *j, i64 k) { return k != j->result && is_even(j, k, 0); }

/* How many times in a row the loop over results comes back to the same tiles of input `k`. */
static i64 uses(const job *j, i64 k) {
    i64 count = 1;
    if (turns(&j->summed) > MAX_KEPT) return 1;
    for (int i = j->kept.count - 1; i >= 0; i--) {
        const axis *a = &j->kept.axes[i];
        if (a->pace >= a->length) continue;
        if (a->strides[k]) break;
        count *= (a->length + a->pace - 1) / a->pace;
    }
    return count;
}

/* Roughly, in cycles per element. */
static double copy_cost(const job *j, i64 k, i64 size) {
    i64 stride = llabs(j->columns->strides[k]);
    if (is_even(j, k, size)) return 0;
    return 8.0 / j->columns->pace + (stride <= size ? 0.15 : stride <= 128 ? 1.5 : 5);
}

static double cost(const job *j) {
    double total = (60.0 + 10 * j->length) / (j->rows->pace * j->columns->pace);
    for (i64 k = 0; k < j->inputs; k++)
        if (!is_uniform(j, k)) total += copy_cost(j, k, j->values[k].size) / uses(j, k);
    return j->is_along ? total : total + copy_cost(j, j->inputs, j->out_size) / turns(&j->summed);
}

/* From array `k`'s tile to its next, or 0 if that is in the cache or is read by another input. */
static i64 distance_ahead(const job *j, i64 k) {
    const loops *over = j->summed.count > 1 ? &j->summed : &j->kept;
    const axis *inner = &over->axes[over->count - 1];
    i64 distance = inner->pace * inner->strides[k];
    for (i64 other = 0; k < j->inputs && other < j->inputs; other++) {
        i64 lead = j->places[other] - j->places[k];
        if (lead > 0 && lead < NEAR && inner->strides[other] == inner->strides[k]) return 0;
    }
    return distance;
}

/* The terms of a sum along its tiles must come in their order, so only the last axes will do. */
static void choose_tile(job *j) {
    loops *over = j->is_along ? &j->summed : &j->kept;
    int last = over->count - 1, best = last, best_has_rows = 0;
    double lowest = INFINITY;
    for (int index = last; index >= (j->is_along ? last : 1); index--)
        for (int has_rows = 0; has_rows <= (index > 1 && over->axes[index].length <= TILE / 2);
             has_rows++) {
            set_tile(j, over, index, has_rows);
            double found = cost(j);
            if (found < lowest) lowest = found, best = index, best_has_rows = has_rows;
        }
    set_tile(j, over, best, best_has_rows);
}

#endif
