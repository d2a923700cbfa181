/* Running a job on one CPU path. The includer defines ON_PATH, TARGET and VECTOR_BYTES. */

TARGET APART void ON_PATH(copy)(strided to, strided from, i64 rows, i64 columns, i64 size) {
    copy_tile(to, from, rows, columns, size);
}

INLINE strided ON_PATH(in_array)(const job *j, i64 k) {
    return (strided){j->places[k], j->rows->strides[k], j->columns->strides[k]};
}

TARGET static void ON_PATH(scatter)(job *j, char *tile, i64 size) {
    i64 columns = extent(j->columns);
    strided from = {tile, columns * size, size};
    ON_PATH(copy)(ON_PATH(in_array)(j, j->inputs), from, extent(j->rows), columns, size);
}

TARGET static char *ON_PATH(evaluate)(job *j, i64 turn);

#if VECTOR_BYTES > 16 /* the portable path may have no instruction for `fma` */
#include "own_loops.h"
#endif

#define T float
#define BITS uint32_t
#define SUFFIX "ps"
#define TYPED(name) ON_PATH(name##_float)
#include "strips.h"
#include "sums.h"
#undef T
#undef BITS
#undef SUFFIX
#undef TYPED

#define T double
#define BITS uint64_t
#define SUFFIX "pd"
#define TYPED(name) ON_PATH(name##_double)
#include "strips.h"
#include "sums.h"
#undef T
#undef BITS
#undef SUFFIX
#undef TYPED

/* Copy without first reading the target's lines into the cache. A fence must follow. */
TARGET APART void ON_PATH(stream)(char *to, const char *from, i64 bytes) {
    i64 done = least(-(uintptr_t)to % 64, bytes);
    memcpy(to, from, done);
#if HAS_X86_PATHS && VECTOR_BYTES > 16
    for (i64 end = bytes - (bytes - done) % 64; done < end; done += VECTOR_BYTES) {
        ON_PATH(vector_float) x = *(const ON_PATH(loose_float) *)(from + done);
        __asm__("vmovntps %1, %0" : "=m"(*(ON_PATH(vector_float) *)(to + done)) : "v"(x));
    }
#endif
    memcpy(to + done, from + done, bytes - done);
}

/* An instruction that goes from memory to memory. `v` has its operands, and then its result. */
TARGET APART void ON_PATH(step_on_stretch)(const instruction *in, const value *v, i64 count) {
    const value *out = &v[in->count];
    if (in->code == SELECT) {
        select_tile(out->now, &v[0], &v[1], &v[2], count);
    } else if (in->code == CAST) {
        cast_tile(out->now, in->type, v->now, in->detail, v->step ? count : 1);
        strided rest = {out->now + out->size, 0, out->size}, one = {out->now, 0, 0};
        if (!v->step) ON_PATH(copy)(rest, one, 1, count - 1, out->size);
    } else {
        const numpy_loop *numpy = (const numpy_loop *)in->detail;
        char *data[4];
        Py_ssize_t steps[4], length = count;
        for (i64 k = 0; k <= in->count; k++) data[k] = v[k].now, steps[k] = v[k].step;
        numpy->loop(numpy->context, data, &length, steps, numpy->extra);
    }
}

/* Returns the errors so far, because some of NumPy's loops clear the flags. */
TARGET APART int ON_PATH(step)(job *j, const instruction *in, i64 rows, i64 columns) {
    value v[4];
    int errors = 0, joins = 1, watched = in->code == CALL ? j->watched : 0;
    for (i64 k = 0; k <= in->count; k++) {
        v[k] = j->values[k < in->count ? in->operands[k] : in->out];
        joins &= v[k].row == columns * v[k].step;
    }
    if (watched) errors = take_errors(watched);
    for (i64 row = 0; row < (joins ? 1 : rows); row++) {
        ON_PATH(step_on_stretch)(in, v, joins ? rows * columns : columns);
        for (i64 k = 0; k <= in->count; k++) v[k].now += v[k].row;
    }
    if (watched && ((const numpy_loop *)in->detail)->has_no_errors) take_errors(watched);
    return errors;
}

/* Run the program on the tile, and return the errors seen. `raised` gets each instruction's. */
TARGET INLINE int ON_PATH(execute)(job *j, i64 rows, i64 columns, int *raised) {
    int errors = 0;
    for (i64 i = 0; i < j->length; i += j->program[i].run) {
        const instruction *in = &j->program[i];
        const bound *run = &j->bounds[i];
        if (in->code >= CALL) {
            errors |= ON_PATH(step)(j, in, rows, columns);
            if (raised) raised[i] |= take_errors(FE_ALL_EXCEPT);
        } else {
            (in->type == 'f' ? ON_PATH(arithmetic_float) : ON_PATH(arithmetic_double))(
                run, run + in->run, rows, columns, raised ? raised + i : NULL);
        }
    }
    return j->watched ? errors | take_errors(j->watched) : 0;
}

/* Errors are rare, so only a tile that has some is run again to see whose they are. */
TARGET APART void ON_PATH(attribute)(job *j, i64 rows, i64 columns, int errors) {
    feclearexcept(FE_ALL_EXCEPT);
    ON_PATH(execute)(j, rows, columns, j->raised);
    for (i64 i = 0; i < j->length; i++) errors &= ~j->raised[i];
    j->raised[j->length] |= errors;
}

/* The program's results for the present tile, which is number `turn` of those in one sum. */
TARGET static char *ON_PATH(evaluate)(job *j, i64 turn) {
    i64 rows = extent(j->rows), columns = extent(j->columns), count = rows * columns;
    for (i64 k = 0; k < j->inputs; k++) {
        value *v = &j->values[k];
        v->now = j->places[k];
        if (!v->kept) continue;
        i64 slot = turn < v->kept ? turn : 0;
        struct source *last = &v->sources[slot];
        v->now = v->scratch + slot * room_for(v->size);
        if (last->start == j->places[k] && last->count == count) continue;
        *last = (struct source){j->places[k], count};
        strided to = {v->now, columns * v->size, v->size};
        ON_PATH(copy)(to, ON_PATH(in_array)(j, k), rows, columns, v->size);
    }
    if (!j->is_ragged) rows = 1, columns = count;
    int errors = ON_PATH(execute)(j, rows, columns, NULL);
    if (j->is_lone) j->raised[0] |= errors;
    else if (errors) ON_PATH(attribute)(j, rows, columns, errors);
    return j->values[j->result].now;
}

TARGET static void ON_PATH(run)(job *j) {
    value *result = &j->values[j->result];
    if (j->is_sum && result->size == 4)
        (j->is_along ? ON_PATH(sum_along_float) : ON_PATH(sum_across_float))(j);
    else if (j->is_sum)
        (j->is_along ? ON_PATH(sum_along_double) : ON_PATH(sum_across_double))(j);
    else if (!j->length)
        do ON_PATH(copy)(ON_PATH(in_array)(j, 1), ON_PATH(in_array)(j, 0), extent(j->rows),
                         extent(j->columns), result->size);
        while (advance(j, &j->kept));
    else
        do {
            if (j->writes_directly) result->now = j->places[j->inputs];
            char *tile = ON_PATH(evaluate)(j, 0);
            i64 count = extent(j->rows) * extent(j->columns);
            if (j->streams) ON_PATH(stream)(j->places[j->inputs], tile, count * result->size);
            else if (!j->writes_directly) ON_PATH(scatter)(j, tile, result->size);
        } while (advance(j, &j->kept));
#if HAS_X86_PATHS
    if (j->streams) __asm__ volatile("sfence" ::: "memory");
#endif
}

#undef ON_PATH
#undef TARGET
#undef VECTOR_BYTES
