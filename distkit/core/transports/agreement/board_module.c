/* The extension `_board`: ranks on one host compare digests in shared memory. See _board.pyi.
 *
 * Each rank writes only its own seat. A seat has two notes, and a rank turns to the other one after
 * each agreement. It can return to the first only after one more agreement, to which every rank
 * has come; so nobody is still reading what it overwrites. The same holds for a note's mail.
 */
#include <Python.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

enum { DIFFERENT = -1, MAIL_BYTES = 1 << 15, LETTERS = 255 };

/* Where the arrays for one rank lie in `data`, one after another. */
typedef struct { int32_t rank, start, stop; } letter;

typedef struct {
    int64_t count;
    letter letters[LETTERS];
    _Alignas(128) char data[MAIL_BYTES];
} mail;

typedef struct {
    _Atomic int64_t round, digest, size;
} note;

typedef struct {
    _Atomic int64_t reached; /* the last round that this rank has come to, with a note or not */
    note notes[2];
    int64_t agreements;
    int64_t posted_for; /* the agreement after which its mail is to be read */
    mail mail[2];       /* whose alignment keeps seats apart: cache lines are fetched in pairs */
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

/* Copy the array's elements from `axis` on, at `place`, to the mail or from it. */
static char *copy(const Py_buffer *array, int axis, char *place, char *next, int is_leaving) {
    int is_last = axis + 1 == array->ndim && array->strides[axis] == array->itemsize;
    if (axis == array->ndim || is_last) {
        size_t bytes = array->itemsize * (is_last ? array->shape[axis] : 1);
        return memcpy(is_leaving ? next : place, is_leaving ? place : next, bytes), next + bytes;
    }
    for (Py_ssize_t i = 0; i < array->shape[axis]; i++)
        next = copy(array, axis + 1, place + i * array->strides[axis], next, is_leaving);
    return next;
}

enum { MEASURE, PACK, UNPACK };

/* Where the host arrays end if they start at `at`; beyond `room` if they are anything else. */
static int64_t run_through(PyObject *arrays, int action, char *data, int64_t at, int64_t room) {
    for (Py_ssize_t i = 0, count = PySequence_Size(arrays); i < count && at <= room; i++) {
        Py_buffer array;
        PyObject *item = PySequence_GetItem(arrays, i);
        int flags = action == UNPACK ? PyBUF_STRIDED : PyBUF_STRIDED_RO;
        int has_failed = !item || PyObject_GetBuffer(item, &array, flags);
        Py_XDECREF(item);
        if (has_failed) return PyErr_Clear(), room + 1;
        if (action != MEASURE && at + array.len <= room)
            copy(&array, 0, array.buf, data + at, action == PACK);
        at += array.len;
        PyBuffer_Release(&array);
    }
    return at;
}

static int pack(mail *out, PyObject *sends, PyObject *receives) {
    PyObject *rank, *arrays, *last = NULL;
    int64_t start = 0, stop = 0;
    for (Py_ssize_t at = 0; PyDict_Next(receives, &at, &rank, &arrays);)
        if (run_through(arrays, MEASURE, NULL, 0, MAIL_BYTES) > MAIL_BYTES) return 0;
    out->count = 0;
    for (Py_ssize_t at = 0; PyDict_Next(sends, &at, &rank, &arrays); last = arrays) {
        /* What goes to several ranks is there once. */
        if (arrays != last) start = stop, stop = run_through(arrays, PACK, out->data, stop, MAIL_BYTES);
        if (stop > MAIL_BYTES || out->count == LETTERS) return 0;
        out->letters[out->count++] = (letter){PyLong_AsLong(rank), start, stop};
    }
    return 1;
}

static int unpack(mail *in, int64_t rank, PyObject *arrays) {
    letter found = {0};
    for (int64_t i = 0; i < in->count; i++)
        if (in->letters[i].rank == rank) found = in->letters[i];
    return run_through(arrays, UNPACK, in->data, found.start, found.stop) == found.stop;
}

/* As `parse`, for the board, a rank, and then `dicts` dicts. */
static int parse_mail(PyObject *const *args, Py_ssize_t count, Py_buffer *board, int64_t *rank,
                      int dicts) {
    for (Py_ssize_t i = 2; i < count; i++)
        if (!PyDict_Check(args[i])) return PyErr_SetString(PyExc_TypeError, "takes a dict"), 0;
    return parse(args, count - dicts, board, rank, 1);
}

static PyObject *post(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    Py_buffer board;
    int64_t rank;
    if (!parse_mail(args, count, &board, &rank, 2)) return NULL;
    seat *own = (seat *)board.buf + rank;
    int fits = pack(&own->mail[own->agreements & 1], args[2], args[3]);
    own->posted_for = own->agreements + 1;
    PyBuffer_Release(&board);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(fits);
}

static PyObject *collect(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    Py_buffer board;
    int64_t rank;
    if (!parse_mail(args, count, &board, &rank, 1)) return NULL;
    seat *seats = board.buf, *own = seats + rank;
    int is_there = own->posted_for == own->agreements, fits = 1;
    PyObject *sender, *arrays;
    for (Py_ssize_t at = 0; is_there && fits && PyDict_Next(args[2], &at, &sender, &arrays);) {
        size_t from = PyLong_AsSize_t(sender);
        fits = from < board.len / sizeof(seat) &&
               unpack(&seats[from].mail[(own->agreements - 1) & 1], rank, arrays);
    }
    PyBuffer_Release(&board);
    if (!fits) return PyErr_Format(PyExc_RuntimeError, "a message does not fit its arrays");
    return PyBool_FromLong(is_there);
}

static PyMethodDef methods[] = {
    {"post", (PyCFunction)(void (*)(void))post, METH_FASTCALL, NULL},
    {"collect", (PyCFunction)(void (*)(void))collect, METH_FASTCALL, NULL},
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
