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

/* An instruction that goes from memory to memory. */
TARGET APART void ON_PATH(step)(job *j, const instruction *in, i64 count) {
    value *v = j->values, *first = &v[in->operands[0]], *out = &v[in->out];
    if (in->code == SELECT) {
        select_tile(out->now, first, &v[in->operands[1]], &v[in->operands[2]], count);
    } else if (in->code == CAST) {
        cast_tile(out->now, in->type, first->now, in->detail, first->step ? count : 1);
        strided rest = {out->now + out->size, 0, out->size}, one = {out->now, 0, 0};
        if (!first->step) ON_PATH(copy)(rest, one, 1, count - 1, out->size);
    } else {
        const numpy_loop *numpy = (const numpy_loop *)in->detail;
        char *data[4];
        Py_ssize_t steps[4], length = count;
        for (i64 k = 0; k <= in->count; k++) {
            const value *each = k < in->count ? &v[in->operands[k]] : out;
            data[k] = each->now, steps[k] = each->step;
        }
        numpy->loop(numpy->context, data, &length, steps, numpy->extra);
        if (numpy->has_no_errors && j->watched) take_errors(j->watched);
    }
}

/* Run the program on the tile, and return the errors seen. `raised` gets each instruction's. */
TARGET INLINE int ON_PATH(execute)(job *j, i64 count, int *raised) {
    int errors = 0;
    for (i64 i = 0; i < j->length;) {
        const instruction *in = &j->program[i];
        if (in->code < CALL) {
            int *own = raised ? raised + i : NULL;
            if (in->type == 'f') ON_PATH(arithmetic_float)(&j->bounds[i], count, own);
            else ON_PATH(arithmetic_double)(&j->bounds[i], count, own);
            i += j->bounds[i].run;
            continue;
        }
        /* Some of NumPy's loops clear the flags. */
        if (j->watched && in->code == CALL) errors |= take_errors(j->watched);
        ON_PATH(step)(j, in, count);
        if (raised) raised[i] |= take_errors(FE_ALL_EXCEPT);
        i++;
    }
    return j->watched ? errors | take_errors(j->watched) : 0;
}

/* Errors are rare, so only a tile that has some is run again to see whose they are. */
TARGET APART void ON_PATH(attribute)(job *j, i64 count, int errors) {
    feclearexcept(FE_ALL_EXCEPT);
    ON_PATH(execute)(j, count, j->raised);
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
    int errors = ON_PATH(execute)(j, count, NULL);
    if (errors) ON_PATH(attribute)(j, count, errors);
    return j->values[j->result].now;
}

TARGET static void ON_PATH(run)(job *j) {
    value *result = &j->values[j->result];
    if (j->is_sum && result->size == 4)
        (j->is_along ? ON_PATH(sum_along_float) : ON_PATH(sum_across_float))(j);
    else if (j->is_sum)
        (j->is_along ? ON_PATH(sum_along_double) : ON_PATH(sum_across_double))(j);
    else
        do {
            if (j->writes_directly) result->now = j->places[j->inputs];
            char *tile = ON_PATH(evaluate)(j, 0);
            if (!j->writes_directly) ON_PATH(scatter)(j, tile, result->size);
        } while (advance(j, &j->kept));
}

#undef ON_PATH
#undef TARGET
#undef VECTOR_BYTES
