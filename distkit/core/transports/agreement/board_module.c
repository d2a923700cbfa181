/* The extension `_board`: ranks on one host compare digests in shared memory. See _board.pyi.
 *
 * Each rank writes only its own seat. A seat has two notes, and a rank turns to the other one after
 * each agreement. It can return to the first only after one more agreement, to which every rank
 * has come; so nobody is still reading what it overwrites.
 */
#include <Python.h>
#include <stdatomic.h>
#include <stdint.h>

enum { DIFFERENT = -1 };

typedef struct {
    _Atomic int64_t round, digest, size;
} note;

typedef struct {
    _Atomic int64_t reached; /* the last round that this rank has come to, with a note or not */
    note notes[2];
    int64_t agreements;
    char padding[64]; /* processors fetch cache lines in pairs */
} seat;

#define GET(field) atomic_load_explicit(&(field), memory_order_acquire)
#define SET(field, value) atomic_store_explicit(&(field), value, memory_order_release)

/* Take the board and then `wanted` integers, the first of which is a rank. */
static int parse(PyObject *const *args, Py_ssize_t count, Py_buffer *board, int64_t *numbers,
                 int wanted) {
    if (count != 1 + wanted)
        return PyErr_Format(PyExc_TypeError, "takes %d arguments", 1 + wanted), 0;
    for (int i = 0; i < wanted; i++)
        if ((numbers[i] = PyLong_AsLongLong(args[1 + i])) == -1 && PyErr_Occurred()) return 0;
    if (PyObject_GetBuffer(args[0], board, PyBUF_WRITABLE)) return 0;
    if ((uint64_t)numbers[0] < board->len / sizeof(seat)) return 1;
    PyBuffer_Release(board);
    return PyErr_SetString(PyExc_IndexError, "the board has no seat for this rank"), 0;
}

static PyObject *verdict(seat *seats, size_t ranks, seat *own, int64_t round, int64_t digest) {
    int64_t largest = 0, missing = 0;
    for (seat *other = seats; other < seats + ranks; other++) {
        note *theirs = &other->notes[own->agreements & 1];
        if (GET(other->reached) < round)
            missing++;
        else if (GET(theirs->round) != round || GET(theirs->digest) != digest)
            return PyLong_FromLong(DIFFERENT);
        else if (GET(theirs->size) > largest)
            largest = GET(theirs->size);
    }
    if (missing) return Py_NewRef(Py_None);
    own->agreements++;
    return PyLong_FromLongLong(largest);
}

static PyObject *meet(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    Py_buffer board;
    int64_t numbers[4];
    if (!parse(args, count, &board, numbers, 4)) return NULL;
    seat *seats = board.buf, *own = seats + numbers[0];
    int64_t round = numbers[1], digest = numbers[2];
    if (GET(own->reached) < round) {
        note *mine = &own->notes[own->agreements & 1];
        SET(mine->round, round);
        SET(mine->digest, digest);
        SET(mine->size, numbers[3]);
        SET(own->reached, round);
    }
    PyObject *result = verdict(seats, board.len / sizeof(seat), own, round, digest);
    PyBuffer_Release(&board);
    return result;
}

static PyObject *dissent(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    Py_buffer board;
    int64_t numbers[2];
    if (!parse(args, count, &board, numbers, 2)) return NULL;
    SET(((seat *)board.buf)[numbers[0]].reached, numbers[1]);
    PyBuffer_Release(&board);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"meet", (PyCFunction)(void (*)(void))meet, METH_FASTCALL, NULL},
    {"dissent", (PyCFunction)(void (*)(void))dissent, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_board", NULL, -1, methods};

PyMODINIT_FUNC PyInit__board(void) {
    PyObject *made = PyModule_Create(&module);
    if (made && (PyModule_AddIntConstant(made, "SEAT_BYTES", sizeof(seat)) ||
                 PyModule_AddIntMacro(made, DIFFERENT)))
        Py_CLEAR(made);
    return made;
}
