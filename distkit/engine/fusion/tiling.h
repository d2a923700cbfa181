/* Choosing a job's tiles, from its arrays' strides. The choice changes no result. */
#ifndef DISTKIT_TILING_H
#define DISTKIT_TILING_H

#include "program.h"

#define MAX_KEPT 64 /* gathered tiles of one input that wait to be used again */
#define NEAR (1 << 17) /* bytes: what one input has read, another finds in the cache */
#define CACHED (1 << 19) /* bytes: an array up to this size is not worth fetching early */
#define UNCACHED (1 << 23) /* bytes: an output this large will have left the caches when it is read */
#define AHEAD 4096 /* bytes: how far fetches run before a pass through memory */

/* A tile is a stretch of one axis, or several whole rows: as one stretch, or each where it lies. */
enum { STRETCH, JOINED_ROWS, RAGGED_ROWS };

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

static void set_tile(job *j, loops *over, int index, int form) {
    for (int i = 0; i < over->count; i++) over->axes[i].pace = 1;
    j->columns = &over->axes[index];
    j->rows = &over->axes[form == STRETCH ? 0 : index - 1];
    j->is_ragged = form != JOINED_ROWS;
    i64 length = j->columns->length, pieces = (length + TILE - 1) / TILE;
    j->columns->pace = least(length, ((length + pieces - 1) / pieces + 127) / 128 * 128);
    if (form != STRETCH) j->rows->pace = least(j->rows->length, TILE / length);
}

/* Whether the elements of array `k` lie `step` apart, in each stretch of a tile. */
static int is_even(const job *j, i64 k, i64 step) {
    const axis *rows = j->rows, *columns = j->columns;
    /* Without a program an input is summed as it lies, which must be in one stretch. */
    int allows_gaps = rows->pace == 1 || (j->is_ragged && j->length);
    return (columns->length == 1 || columns->strides[k] == step) &&
           (allows_gaps || rows->strides[k] == step * columns->length);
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
    return 8.0 / j->columns->pace + (stride <= size ? 0.15 : stride <= 128 ? 1.5 : 5);
}

static double cost(const job *j) {
    double total = (60.0 + 10 * j->length) / (j->rows->pace * j->columns->pace);
    /* Each row starts every instruction anew, and one that fills no vector does so per element. */
    if (j->is_ragged)
        total += (4.0 * j->length + 100 * j->in_memory) / j->columns->pace +
                 (j->columns->pace * j->out_size < 64 ? 3 * j->length : 0);
    for (i64 k = 0; k < j->inputs; k++)
        if (!is_uniform(j, k) && !is_even(j, k, j->values[k].size))
            total += copy_cost(j, k, j->values[k].size) / uses(j, k);
    if (j->is_along || is_even(j, j->inputs, j->out_size)) return total;
    return total + copy_cost(j, j->inputs, j->out_size) / turns(&j->summed);
}

/* How far on in array `k` to fetch, or 0 if another input has read that already. */
static i64 distance_ahead(const job *j, i64 k) {
    const loops *over = j->summed.count > 1 ? &j->summed : &j->kept;
    const axis *inner = &over->axes[over->count - 1];
    i64 distance = inner->pace < inner->length && !j->streams ? inner->pace * inner->strides[k] : AHEAD;
    for (i64 other = 0; k < j->inputs && other < j->inputs; other++) {
        i64 lead = j->places[other] - j->places[k];
        if (lead > 0 && lead < NEAR && inner->strides[other] == inner->strides[k]) return 0;
    }
    return llabs(distance) < INT32_MAX ? distance : 0;
}

/* The terms of a sum along its tiles must come in their order, so only the last axes will do. */
static void choose_tile(job *j) {
    loops *over = j->is_along ? &j->summed : &j->kept;
    int last = over->count - 1, best = last, best_form = STRETCH;
    double lowest = INFINITY;
    for (int index = last; index >= (j->is_along ? last : 1); index--) {
        int has_rows = index > 1 && over->axes[index].length <= TILE / 2;
        for (int form = STRETCH; form <= (has_rows ? RAGGED_ROWS : STRETCH); form++) {
            set_tile(j, over, index, form);
            double found = cost(j);
            if (found < lowest) lowest = found, best = index, best_form = form;
        }
    }
    set_tile(j, over, best, best_form);
}

/* Tiles that never reach scratch memory may be as large as their two axes. */
static void widen_tile(job *j) {
    if (j->is_ragged && j->columns > j->kept.axes) j->rows = j->columns - 1;
    j->rows->pace = j->rows->length, j->columns->pace = j->columns->length;
}

#endif
